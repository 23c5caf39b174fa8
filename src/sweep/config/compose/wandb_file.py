"""Builds a job from a W&B sweep file."""

import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from sweep.config import command, files, tree
from sweep.config.compose.build import job_from_dict, with_overrides
from sweep.config.compose.wandb_parameters import domain
from sweep.config.job import Job
from sweep.config.settings.read import refuse, show
from sweep.config.tree import Tree
from sweep.errors import UsageError, did_you_mean
from sweep.space.dimensions import is_number

_SEARCHERS = {"bayes": "auto", "random": "random", "grid": "grid"}
_GOALS = {"minimize": "min", "maximize": "max"}
_COMMAND = ["${env}", "${interpreter}", "${program}", "${args}"]
_READ = {
    "": ("program", "command", "method", "metric", "parameters", "early_terminate", "run_cap"),
    "metric.": ("name", "goal", "target"),
    "early_terminate.": ("type", "min_iter", "max_iter", "s", "eta"),
}
_UNUSED = {
    **dict.fromkeys(
        ("name", "description", "project", "entity", "controller", "apiVersion", "kind"),
        "no W&B server is used",
    ),
    "metric.impute": "a failed trial counts as a bad one",
    "metric.impute_while_running": "a running trial counts with its reports",
    "early_terminate.strict": "a trial is judged by its value at each rung",
}
_REFUSED = {
    **dict.fromkeys(("job", "image_uri"), "W&B Launch is not used. Give a program instead"),
    "scheduler": "it needs W&B's server. Use method: bayes",
    "metrics": "name one under metric, or several in sweep.metric and sweep.direction",
}


def wandb_job(path: Path, overrides: list[str], typed: Sequence[str] = ()) -> Job:
    """Read the file. A `typed` command stands in for its interpreter and program."""
    reader = _Reader(path, typed)
    given = {line.lstrip("+").partition("=")[0] for line in overrides}
    config = reader.config(has_metric=bool(given & {"sweep.metric", "sweep.pattern"}))
    refuse(f"{path}: {fault}" for fault in reader.faults)
    job = job_from_dict(config)
    cap = reader.file.get("run_cap")
    if cap and "sweep.trials" not in given:
        overrides = [f"sweep.trials={cap}", *overrides]
    job = with_overrides(job, overrides) if overrides else job
    if not cap and "sweep.trials" not in given and job.settings.searcher.name != "grid":
        reader.notes.append(f"With no run_cap, sweep.trials={job.settings.sweep.trials} ends it.")
    for note in reader.notes:
        print(f"{path}: {note}", file=sys.stderr)
    return job


class _Reader:
    def __init__(self, path: Path, typed: Sequence[str]) -> None:
        self._path, self._typed, self.file = path, typed, files.read_mapping(path)
        self.faults: list[str] = []
        self.notes: list[str] = []
        if "parameters" not in self.file:
            raise UsageError(f"{path} has no `parameters`, so it is no W&B sweep file.")

    def config(self, has_metric: bool) -> Tree:
        self._check_fields(self.file, "")
        method, cap = self.file.get("method"), self.file.get("run_cap")
        if method not in tuple(_SEARCHERS):
            self.faults.append(f"method is {show(method)}, but must be bayes, random or grid.")
        if cap is not None and not (is_number(cap) and cap >= 1 and cap == int(cap)):
            self.faults.append(f"run_cap is {show(cap)}, but must be a whole number above 0.")
        config: Tree = {}
        space = self._space(self.file["parameters"], "", config, method == "grid")
        return config | {
            "searcher": _SEARCHERS.get(str(method)),
            "pruner": self._pruner(),
            "sweep": {"command": self._command(), "args": "wandb", **self._metric(has_metric)},
            "space": space,
        }

    def _section(self, name: str) -> Tree:
        section = self.file.get(name) or {}
        if not isinstance(section, dict):
            self.faults.append(f"{name} is {show(section)}, but must hold {_READ[f'{name}.'][0]}.")
            return {}
        self._check_fields(section, f"{name}.")
        return section

    def _check_fields(self, section: Tree, prefix: str) -> None:
        for name in section:
            if reason := _UNUSED.get(key := f"{prefix}{name}"):
                self.notes.append(f"{key} is not honoured: {reason}.")
            elif reason := _REFUSED.get(key):
                self.faults.append(f"{key} cannot be honoured: {reason}.")
            elif name not in _READ[prefix]:
                hint = did_you_mean(str(name), _READ[prefix]) or " Remove it."
                self.faults.append(f"{key} is no field of a W&B sweep.{hint}")

    def _metric(self, is_given: bool) -> Tree:
        metric = self._section("metric")
        if not metric.get("name") and not is_given:
            fix = "Set it, or add  sweep.metric=NAME"
            if self.file.get("method") != "bayes" and not (
                metric or "early_terminate" in self.file
            ):
                self.notes.append(f"With no metric, the points run and none wins. {fix}")
                return {"metric": None}
            self.faults.append(f"metric.name is not set. {fix}")
        if (goal := metric.get("goal")) not in (None, *_GOALS):
            self.faults.append(f"metric.goal is {show(goal)}, but must be minimize or maximize.")
        found = {"metric": metric.get("name"), "direction": _GOALS.get(str(goal))}
        if str(metric.get("name")).endswith(".best"):  # the script may not say which way is better
            found["score"] = "best"
        target = {} if is_given or "target" not in metric else {"target": metric["target"]}
        return {key: _as_text(value) for key, value in found.items() if value} | target

    def _pruner(self) -> Tree:
        if not (rule := self._section("early_terminate")):
            return {"name": "none"}
        eta, first = rule.get("eta", 3), rule.get("min_iter")
        last, rungs = rule.get("max_iter"), rule.get("s")
        if rule.get("type") != "hyperband":
            self.faults.append("early_terminate.type must be hyperband.")
        elif not (is_number(eta) and eta > 1):
            self.faults.append(f"early_terminate.eta is {show(eta)}, but must be above 1.")
        elif is_number(last) and is_number(rungs) and rungs >= 1 and last >= eta:
            if first is not None:
                self.notes.append("early_terminate.min_iter is not honoured: max_iter comes first.")
            bands = (last / eta**power for power in range(1, min(int(rungs), 64) + 1))
            return {"name": "asha", "grace": int(min(b for b in bands if b >= 1)), "factor": eta}
        elif is_number(first) and first >= 1:
            for name in sorted(rule.keys() & {"max_iter", "s"}):
                self.notes.append(
                    f"early_terminate.{name} is not honoured: min_iter sets the rungs."
                )
            return {"name": "asha", "grace": first, "factor": eta}
        else:
            self.faults.append(
                "early_terminate needs min_iter, or s and a max_iter of eta or more, as "
                "numbers without quotes."
            )
        return {}

    def _command(self) -> list[str]:
        words, found = self.file.get("command") or _COMMAND, []
        if not isinstance(words, list):
            self.faults.append("command must be a list, with one word on each line.")
            return []
        if self._typed:
            found = list(map(tree.literal, self._typed))
            words = words[words.index("${program}") + 1 :] if "${program}" in words else ["${args}"]
            if any(word.startswith("${args") for word in self._typed):
                words = []
        for word in map(str, words):
            if word == "${program}":
                found.append(tree.literal(self._program()))
            elif word in command.wandb_macros({}, "") or not re.fullmatch(r"\$\{\w+\}", word):
                # W&B leaves the variable's name where it is not set.
                variable = r"\\\$\{envvar:([A-Z0-9_]+)\}"
                found.append(re.sub(variable, r"${oc.env:\1,'\1'}", tree.literal(word)))
            elif word != "${env}":
                hint = did_you_mean(word, command.wandb_macros({}, ""))
                self.faults.append(f"command: {word} is no macro of W&B's.{hint}")
        sets_variable = found and re.match(r"\w+=", found[0])  # which only `env` can do
        return ["env", *found] if sets_variable else found

    def _program(self) -> str:
        if not (program := str(self.file.get("program") or "")):
            self.faults.append(
                "program is not set. Name it, or end with a command:  -- python train.py"
            )
        beside = self._path.parent / program
        return str(beside) if beside.is_file() and not os.path.exists(program) else program

    def _space(self, parameters: Any, prefix: str, config: Tree, grid: bool) -> Tree:
        if not isinstance(parameters, dict) or not parameters:
            self.faults.append(f"{prefix}parameters must map names to their values or ranges.")
            return {}
        space: Tree = {}
        for name, entry in sorted(parameters.items(), key=lambda pair: str(pair[0])):
            root, dot, rest = str(name).partition(".")
            name = f"{root}_{dot}{rest}" if not prefix and root in command.OURS else str(name)
            if isinstance(entry, dict) and entry.keys() == {"parameters"}:
                nested = config.setdefault(name, {})
                space |= self._space(entry["parameters"], f"{prefix}{name}.", nested, grid)
                continue
            try:
                space[f"+{prefix}{name}"] = _as_text(domain(entry, grid))
            except (ValueError, OverflowError) as error:
                self.faults.append(f"parameter {prefix}{name}: {error}")
        return space


def _as_text(value: Any) -> Any:
    """Keep `${...}` in the user's values from being read as an interpolation."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_as_text, value))
    return tree.literal(value) if isinstance(value, str) else value
