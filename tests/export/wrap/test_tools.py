"""A wrapped model publishes what the tool that trained it predicts."""

import lightgbm
import numpy as np
import onnx
import onnxmltools
import pandas as pd
import pytest
import torch
import xgboost
from onnxmltools.convert.common.data_types import FloatTensorType
from skl2onnx import to_onnx
from sklearn import (
    calibration,
    compose,
    cross_decomposition,
    discriminant_analysis,
    ensemble,
    gaussian_process,
    linear_model,
    multiclass,
    multioutput,
    naive_bayes,
    neighbors,
    neural_network,
    svm,
    tree,
)
from sklearn.base import clone
from sklearn.decomposition import PCA
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, PolynomialFeatures, StandardScaler
from torch import nn

from plantwatch.engine.settings import Monitor
from plantwatch.monitors.bundle import Bundle
from plantwatch.monitors.tasks import TASKS
from plantwatch.values.errors import UserError
from plantwatch.values.settings import lookup
from plantwatch_export.wrap.command import wrap_command
from tests.support.stages import Stages

pytestmark = pytest.mark.filterwarnings("ignore")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal([2, 5, -1], [1, 2, 0.5], (160, 3)).astype(np.float32)
LEVEL = X @ [1, 0.3, -1] + RANDOM.normal(0, 0.5, len(X))
CLASSES = {
    "two words": np.where(np.quantile(LEVEL, 0.75) < LEVEL, "leak", "steady"),
    "three numbers": np.array([7, 1, 4])[np.digitize(LEVEL, np.quantile(LEVEL, [0.3, 0.7]))],
}
LOGISTIC, TREE = linear_model.LogisticRegression(), tree.DecisionTreeClassifier(max_depth=3)
CLASSIFIERS = [
    LOGISTIC,
    linear_model.RidgeClassifier(),
    linear_model.SGDClassifier(random_state=0),
    linear_model.SGDClassifier(loss="log_loss", alpha=0.1, random_state=0),
    linear_model.Perceptron(),
    svm.SVC(),
    svm.SVC(kernel="linear", decision_function_shape="ovo"),
    svm.SVC(probability=True, random_state=0),
    svm.NuSVC(nu=0.3),
    svm.LinearSVC(),
    TREE,
    ensemble.RandomForestClassifier(10, random_state=0),
    ensemble.ExtraTreesClassifier(10, random_state=0),
    ensemble.GradientBoostingClassifier(n_estimators=5),
    ensemble.HistGradientBoostingClassifier(max_iter=5),
    ensemble.AdaBoostClassifier(n_estimators=3),
    ensemble.BaggingClassifier(n_estimators=3, random_state=0),
    ensemble.VotingClassifier([("a", LOGISTIC), ("b", TREE)], voting="soft", flatten_transform=False),
    ensemble.StackingClassifier([("a", LOGISTIC), ("b", TREE)], cv=2),
    neighbors.KNeighborsClassifier(4),
    naive_bayes.GaussianNB(),
    discriminant_analysis.LinearDiscriminantAnalysis(),
    discriminant_analysis.QuadraticDiscriminantAnalysis(),
    neural_network.MLPClassifier(8, max_iter=30, learning_rate_init=0.05, random_state=0),
    calibration.CalibratedClassifierCV(svm.LinearSVC(), cv=2),
    multiclass.OneVsRestClassifier(LOGISTIC),
    make_pipeline(StandardScaler(), PCA(2), svm.SVC()),
]
REGRESSORS = [
    linear_model.Ridge(),
    linear_model.Lasso(0.1),
    linear_model.HuberRegressor(),
    linear_model.BayesianRidge(),
    cross_decomposition.PLSRegression(2),
    svm.SVR(),
    svm.LinearSVR(random_state=0),
    tree.DecisionTreeRegressor(max_depth=4),
    ensemble.RandomForestRegressor(5, random_state=0),
    ensemble.GradientBoostingRegressor(n_estimators=5),
    ensemble.HistGradientBoostingRegressor(max_iter=5),
    neighbors.KNeighborsRegressor(),
    gaussian_process.GaussianProcessRegressor(alpha=1),
    neural_network.MLPRegressor(hidden_layer_sizes=8, max_iter=10, random_state=0),
    make_pipeline(StandardScaler(), PolynomialFeatures(), linear_model.Ridge()),
]


def name_of(model):
    return type(model).__name__


@pytest.fixture
def publish(tmp_path):
    """The values of each window, by field, with labels as their names."""

    def publish(graph, windows, task, inputs="a,b,c", **options):
        if graph is not None:
            onnx.save(graph, tmp_path / "any.onnx")
        windows = np.asarray(windows, np.float32).reshape(len(windows), 1, options.get("window", 1), -1)
        wrap_command(
            model=tmp_path / "any.onnx", task=task, period="1s", out=tmp_path / "m.onnx", inputs=inputs, **options
        )
        opened = lookup(TASKS, "task", task)(Bundle.load(tmp_path / "m.onnx"), Monitor(model="m.onnx"))
        found = Stages(opened).run(np.arange(len(windows)) * opened.period, windows)
        values = {field.name: found[field.name][:, 0] for field in opened.fields}
        return values | {
            field.name: np.array(field.labels)[values[field.name]] for field in opened.fields if field.labels
        }

    return publish


def assert_classifies_alike(values, model, rows):
    assert values["label"].tolist() == model.predict(rows).astype(str).tolist()
    if name_of(model) == "LinearDiscriminantAnalysis" and len(model.classes_) == 2:
        return  # skl2onnx doubles its log-odds
    if hasattr(model, "predict_proba"):
        assert values["probabilities"] == pytest.approx(model.predict_proba(rows), abs=2e-3)
    else:
        assert "probabilities" not in values
        assert np.isnan(values["confidence"]).all()
        assert (model.classes_.astype(str)[values["margins"].argmax(1)] == values["label"]).mean() > 0.97


@pytest.mark.parametrize("classes", CLASSES)
@pytest.mark.parametrize("model", CLASSIFIERS, ids=name_of)
def test_scikit_learn_classifiers(publish, model, classes):
    model = clone(model).fit(X, CLASSES[classes])
    assert_classifies_alike(publish(to_onnx(model, X[:1]), X, "classify"), model, X)


@pytest.mark.parametrize(
    ("kind", "message"),
    [
        (multiclass.OneVsRestClassifier, "not the one with the highest score"),
        (multiclass.OneVsOneClassifier, "none of"),
    ],
)
def test_exports_that_contradict_themselves_are_refused(publish, kind, message):
    with pytest.raises(UserError, match=message):
        publish(to_onnx(kind(svm.LinearSVC()).fit(X, CLASSES["three numbers"]), X[:1]), X, "classify")


@pytest.mark.parametrize("model", REGRESSORS, ids=name_of)
def test_scikit_learn_regressors(publish, model):
    model = clone(model).fit(X, LEVEL)
    assert publish(to_onnx(model, X[:1]), X, "soft_sensor", outputs="y")["y"] == pytest.approx(
        model.predict(X), abs=2e-3
    )


@pytest.mark.parametrize(
    "model",
    [REGRESSORS[0], REGRESSORS[8], REGRESSORS[-2], multioutput.MultiOutputRegressor(svm.SVR())],
    ids=name_of,
)
def test_regressors_with_two_outputs(publish, model):
    model = clone(model).fit(X, np.column_stack([LEVEL, X[:, 1]]))
    values = publish(to_onnx(model, X[:1]), X, "soft_sensor", outputs="y,z")
    assert np.column_stack([values["y"], values["z"]]) == pytest.approx(model.predict(X), abs=2e-3)


@pytest.mark.parametrize("model", [svm.OneClassSVM(nu=0.2), ensemble.IsolationForest(n_estimators=3)], ids=name_of)
def test_outlier_detectors(publish, model):
    graph = to_onnx(model.fit(X), X[:1], target_opset={"": 17, "ai.onnx.ml": 3})
    clear = X[np.abs(model.decision_function(X)) > 1e-3]
    values = publish(graph, clear, "classify", outputs="outlier,usual")
    assert values["label"].tolist() == np.where(model.predict(clear) < 0, "outlier", "usual").tolist()


def boosted(model, target):
    convert = onnxmltools.convert_lightgbm if "LGBM" in name_of(model) else onnxmltools.convert_xgboost
    return convert(model.fit(X, target), initial_types=[("x", FloatTensorType([None, 3]))])


@pytest.mark.parametrize("classes", CLASSES)
@pytest.mark.parametrize("kind", [lightgbm.LGBMClassifier, xgboost.XGBClassifier])
def test_boosted_classifiers(publish, kind, classes):
    model = kind(n_estimators=8, n_jobs=1, verbosity=0)
    graph = boosted(model, np.unique(CLASSES[classes], return_inverse=True)[1])
    assert_classifies_alike(publish(graph, X, "classify"), model, X)


@pytest.mark.parametrize("kind", [lightgbm.LGBMRegressor, xgboost.XGBRegressor])
def test_boosted_regressors(publish, kind):
    model = kind(n_estimators=8, n_jobs=1, verbosity=0)
    values = publish(boosted(model, LEVEL), X, "soft_sensor", outputs="y")
    assert values["y"] == pytest.approx(model.predict(X), abs=1e-3)


@pytest.mark.parametrize(
    ("inputs", "order"), [("", [0, 1, 2]), ("pump,flow rate,Temp", [2, 0, 1]), ("FI1,TI1,P1", [0, 1, 2])]
)
def test_a_pipeline_with_an_input_for_each_column(publish, inputs, order):
    frame = pd.DataFrame({"flow rate": X[:, 0], "temp": X[:, 1].astype(float), "pump": np.arange(len(X)) % 3})
    columns = compose.make_column_transformer((StandardScaler(), ["flow rate"]), (StandardScaler(), ["temp"]))
    columns.transformers.append(("pump", OneHotEncoder(), ["pump"]))
    frame = frame.astype({"temp": np.float32})
    model = make_pipeline(columns, clone(LOGISTIC)).fit(frame, CLASSES["two words"])
    graph = to_onnx(model, frame[:1])
    assert_classifies_alike(publish(graph, frame.to_numpy()[:, order], "classify", inputs), model, frame)
    with pytest.raises(UserError, match="has the inputs flow_rate,temp,pump"):
        publish(graph, X, "classify", "temp,FI1,pump")


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.last = nn.GRU(3, 4, batch_first=True), nn.Linear(4, 2)

    def forward(self, windows):
        return self.last(self.layer(windows)[0][:, -1])


@pytest.mark.parametrize(("dynamo", "window"), [(False, 5), (False, 3), (True, 5)])
@pytest.mark.parametrize("inputs_first", [False, True])
def test_torch_networks(publish, tmp_path, capsys, dynamo, window, inputs_first):
    torch.manual_seed(0)
    windows = RANDOM.normal(size=(20, window, 3)).astype(np.float32)
    given = torch.from_numpy(windows).transpose(1, 2).contiguous() if inputs_first else torch.from_numpy(windows)
    convolution = nn.Sequential(nn.Conv1d(3, 4, 2), nn.ReLU(), nn.Flatten(), nn.Linear(4 * (window - 1), 2))
    dense = nn.Sequential(nn.Flatten(), nn.Linear(3 * window, 2))  # the new exporter is slow on recurrent layers
    model = (convolution if inputs_first else dense if dynamo else Recurrent()).eval()
    torch.onnx.export(model, (given[:1],), tmp_path / "any.onnx", dynamo=dynamo, verbose=False)
    values = publish(None, windows, "classify", window=window, outputs="low,high")
    assert values["probabilities"] == pytest.approx(model(given).softmax(1).detach().numpy(), abs=1e-4)
    assert "Its scores are logits" in capsys.readouterr().out
