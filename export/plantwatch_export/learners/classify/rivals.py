"""The networks beside classic classifiers that see a single instant, on clean and on noisy signals."""

import warnings
from dataclasses import replace

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.naive_bayes import GaussianNB
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier

from plantwatch_export.fitting.contest import Contest
from plantwatch_export.report import Section, Table, percent

MOST_WINDOWS = 10_000  # a support vector machine's time grows with their square


def compare(contest: Contest, noise: float) -> Section:
    """For the first head. `noise` is a share of each signal's standard deviation, added to the test data alone."""
    train, clean = contest.train.thin(MOST_WINDOWS), contest.test.thin(MOST_WINDOWS)
    instants = train.rows[train.ticks]
    truth = clean.y()[:, 0]
    added = noise * instants.std(0) * np.random.default_rng(0).standard_normal(clean.rows.shape, np.float32)
    tests = clean, replace(clean, rows=clean.rows + added)
    given = {
        (entry.network, f"{entry.window} steps"): [
            entry.model.predict(contest.at_window(each, entry))[:, : clean.targets.heads[0]].argmax(1) for each in tests
        ]
        for entry in contest.finalists
        if entry.network != "constant"
    }
    rivals = {
        "support vector machine": SVC(C=100),
        "decision tree": DecisionTreeClassifier(random_state=0),
        "naive Bayes": GaussianNB(var_smoothing=1e-6),
        "dense network": MLPClassifier((64,), learning_rate_init=0.01, max_iter=100, random_state=0),
    }
    for name, rival in rivals.items():
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            fitted = make_pipeline(StandardScaler(), rival).fit(instants, train.y()[:, 0])
        given[name, "one instant"] = [fitted.predict(each.rows[each.ticks]) for each in tests]
    rows = [[*key, *(percent(float(np.mean(each == truth))) for each in labels)] for key, labels in given.items()]
    caption = (
        f"Window by window, before steadying. The noise is Gaussian, {percent(noise)} of each signal's standard "
        "deviation, on top of the history's own."
    )
    return Section("Rivals and sensor noise", [Table(["Classifier", "Sees", "Right", "With noise"], rows, caption)])
