"""A trial's model: where it is, and a copy of it that loads as it is."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sweep.config import paths
from sweep.config.job import Job
from sweep.errors import SweepError, UsageError
from sweep.record.checkpoints import damage_in_content
from sweep.record.folder import Folder, trial_path
from sweep.record.state import SweepState, Trial
from sweep.text import command
from sweep.workdir import own_files

ABOUT = "sweep"  # the folder of the copy that has the trial's config and scores
_CONFIGS = ("config.json", "adapter_config.json")
_TOKENIZER = re.compile(r"token|vocab|merges|spiece|sentencepiece|processor_config|chat_template")


def files_of(folder: Folder, trial: Trial) -> str | None:
    """Give the path or URL of the files that a trial wrote by itself."""
    return (place := own_files.place(folder, trial.number)) and folder.uri(place)


def model_place(folder: Folder, trial: Trial) -> str:
    """Give the checkpoint of a trial's score, once all of it is checked, or else its own files."""
    why = ""
    for report in (run.best_report for run in trial.runs or [trial]):
        if report and report.checkpoint and folder.exists(report.checkpoint):
            if not (fault := damage_in_content(folder, report)):
                return folder.uri(report.checkpoint)
            why = f"has a damaged checkpoint: {folder.uri(report.checkpoint)} {fault}"
    if not why and (place := files_of(folder, trial)):
        return place
    why = why or (
        "has no checkpoint: its task saved none at its best step, it is not among the "
        "sweep.keep_best trials, or the files were removed"
    )
    again = command("replay", folder.location, str(trial.number))
    raise SweepError(f"Trial {trial.number} {why}.\nTrain it again: {again}")


def copy_model(folder: Folder, state: SweepState, trial: Trial, place: str, to: str) -> Path:
    """Copy a trial's own files, and over them the checkpoint at its `model_place`."""
    target = Folder(to)
    if target.list() or os.path.isfile(target.location):
        raise UsageError(f"{target} is not empty. Name a new folder, or empty that one.")
    path, written = Path(target.location), _written(folder, trial)
    kept = "" if place == files_of(folder, trial) else place.removeprefix(folder.uri() + "/")
    # `from_pretrained` wants the model at the top, and not in the script's own output folder.
    described = {os.path.dirname(name) for name in written if os.path.basename(name) in _CONFIGS}
    models = described.intersection(map(os.path.dirname, filter(_is_weights, written)))
    top = min(models, key=_depth, default="")
    inner = {n: s for n, s in written.items() if n.startswith(f"{top}/")}
    layout = {n: s for n, s in written.items() if n not in inner}
    layout |= {name.removeprefix(f"{top}/"): source for name, source in inner.items()}
    if kept:
        saved = {os.path.relpath(source, kept): source for source in folder.files(kept)}
        if not saved.keys().isdisjoint(_CONFIGS):  # the script's own weights may be of a later step
            layout = {n: s for n, s in layout.items() if "/" in n or not _is_weights(n)}
        layout |= saved
    layout[f"{ABOUT}/config.yaml"] = f"{trial_path(trial.number)}/config.yaml"
    with target.explained("write", ""), tempfile.TemporaryDirectory() as scratch:
        for name, source in layout.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                fetched = folder.fetch(source, Path(scratch))
                (shutil.copyfile if folder.is_local else shutil.move)(fetched, path / name)
        if not layout.keys().isdisjoint(_CONFIGS) and not any(map(_TOKENIZER.search, layout)):
            for file in next(_tokenizers(Job.from_dict(state.driver.job), trial), ()):
                shutil.copyfile(file, path / file.name)
        (path / ABOUT / "scores.json").write_text(json.dumps(_scores(state, trial), indent=1))
    return path


def _written(folder: Folder, trial: Trial) -> dict[str, str]:
    if not (place := own_files.place(folder, trial.number)):
        return {}
    sources = (s for s in own_files.listed(folder, trial.number) if s.startswith(f"{place}/"))
    named = {source.removeprefix(f"{place}/"): source for source in sources}
    return {name: source for name, source in named.items() if not name.startswith("earlier-")}


def _depth(name: str) -> tuple[int, int]:
    """Order a final model before its checkpoints, and a later checkpoint before an earlier."""
    return len(Path(name).parts), -int("0" + "".join(re.findall(r"\d", name)))


def _is_weights(name: str) -> bool:
    return bool(own_files.WEIGHTS.search(name.removesuffix(".index.json")))


def _tokenizers(job: Job, trial: Trial) -> Iterator[list[Path]]:
    """Find the tokenizer of a model that the job names, for a script that saved none."""
    named = {each.key: each.text for each in paths.in_job(job)} | trial.params
    for key, text in sorted(named.items(), key=lambda pair: "token" not in pair[0]):
        if isinstance(text, str) and not paths.is_output(key):
            config = Path(job.launch_dir, os.path.expanduser(text), "tokenizer_config.json")
            with suppress(ImportError, ValueError, OSError):
                if not config.is_file():
                    from huggingface_hub import try_to_load_from_cache

                    config = Path(str(try_to_load_from_cache(text, config.name)))
                if config.is_file():
                    yield [f for f in config.parent.iterdir() if _TOKENIZER.search(f.name)]


def _scores(state: SweepState, trial: Trial) -> dict[str, object]:
    report = trial.best_report
    return {
        "trial": trial.number,
        "params": trial.params,
        "metric": state.objective.metric,
        "score": trial.score,
        "step": report and report.step,
        "metrics": report and report.metrics,
        "final": trial.final,
        "seed": trial.seed,
    }
