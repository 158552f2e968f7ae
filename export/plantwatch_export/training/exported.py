"""A trained bundle with its verdict, and how it is saved."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryFile

from plantwatch.monitors import bundle
from plantwatch.monitors.bundle import Bundle
from plantwatch.values.errors import UserError, at
from plantwatch.values.files import write_atomically
from plantwatch_export.learners.base import Judgement
from plantwatch_export.recipes.recipe import Recipe
from plantwatch_export.training.verdict import Verdict


@dataclass(frozen=True, repr=False)
class Exported(ABC):
    """What `train` returns."""

    recipe: Recipe
    bundle: Bundle
    data: bytes  # the bundle's file
    verdict: Verdict
    judgement: Judgement

    def __repr__(self) -> str:
        return f"<Trained: {self.verdict} {self.judgement.summary}>"

    @property
    @abstractmethod
    def notices(self) -> Sequence[str]: ...

    @property
    def judged_on(self) -> str:
        """The data that the verdict's measures are of."""
        return "unseen"

    @abstractmethod
    def report(self, title: str = "Training report") -> str:
        """The self-contained HTML page."""

    def save(self, path: str | Path) -> None:
        """Write the bundle, and the report beside it as .html, each by atomic rename.

        A daemon takes up a new file at once, so a model that is no better than a guess never replaces one.
        """
        path = bundle_path(path)
        if self.verdict.useless and path.exists():
            self._write(aside := path.with_suffix(".rejected.onnx"))
            raise UserError(
                f"{path}: was not replaced, since the new model is no better than a guess; "
                f"see {aside.with_suffix('.html')}, and rename {aside} to use it all the same"
            )
        self._write(path)

    def _write(self, path: Path) -> None:
        page = self.report(path.name)
        bundle.save(path, self.data)
        with at(path.with_suffix(".html")), write_atomically(path.with_suffix(".html")) as file:
            file.write(page.encode())


def bundle_path(out: str | Path) -> Path:
    path = Path(out)
    if path.suffix.lower() != ".onnx" or path.is_dir():
        raise UserError(f"{path}: give the bundle a file name that ends in .onnx")
    with at(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path.parent).close()  # a folder that cannot be written is found before the fitting
    return path
