"""The settings under `launch`, checked. Their defaults are in configs/launch/default.yaml."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields, is_dataclass
from typing import Annotated, Any, get_args

from sweep.config.settings import Auto, values
from sweep.errors import UsageError, did_you_mean


def _line(value: Any) -> str:
    if re.search(r"[\n\r\0]", text := values.text(value)):
        raise ValueError("one line of text")
    return text


def _lines(value: Any) -> list[str]:
    try:
        return [_line(item) for item in (value if isinstance(value, list) else [value])]
    except ValueError:
        raise ValueError("a list of lines of text") from None


def _name(value: Any) -> str:
    if not re.fullmatch(r"[a-z]([a-z0-9-]{0,38}[a-z0-9])?", str(value)):
        raise ValueError("up to 40 lower-case letters, digits and hyphens, as Kubernetes asks")
    return str(value)


def _slurm_time(value: Any) -> float:
    if days := re.fullmatch(r"(\d+)-(\d+)(?::(\d\d))?(?::(\d\d))?", str(value)):
        value = "{}d {}h {}m {}s".format(*days.groups("0"))
    return values.duration()(value)


Text = Annotated[str, _line]
OptionalText = Annotated[str | None, values.either(_line, "null")]
Lines = Annotated[list[str], _lines]
Flag = Annotated[bool, values.boolean]
Seconds = Annotated[float, values.duration()]


@dataclass(frozen=True)
class Slurm:
    nodes: Annotated[int | Auto, values.either(values.whole(1), "auto")]
    time: Annotated[float, _slurm_time]
    warning: Seconds
    max_requeues: Annotated[int, values.whole(0)]
    partition: OptionalText
    account: OptionalText
    options: Lines


@dataclass(frozen=True)
class Aws:
    region: Text
    instance_type: Text
    head_type: Text
    ami: OptionalText
    instance_profile: OptionalText
    spot: Flag
    disk_gb: Annotated[int, values.whole(1)]


@dataclass(frozen=True)
class KubeRay:
    namespace: OptionalText
    workdir: OptionalText
    volume_claim: OptionalText
    service_account: OptionalText


@dataclass(frozen=True)
class Options:
    detect: Flag
    join_timeout: Seconds
    meeting_dir: OptionalText
    name: Annotated[str, _name]
    setup: Lines
    image: OptionalText
    slurm: Slurm
    aws: Aws
    kuberay: KubeRay


def read_options(written: Mapping[str, Any]) -> Options:
    faults: list[str] = []
    options = _read(Options, written, "launch", faults)
    if faults:
        raise UsageError("\n".join(faults))
    return options


def _read(kind: Any, written: Any, prefix: str, faults: list[str]) -> Any:
    known = {field.name: field.type for field in fields(kind)}
    if not isinstance(written, Mapping):
        faults.append(f"{prefix} is {written!r}, but must be a mapping of {', '.join(known)}.")
        return None
    for name in sorted(map(str, written.keys() - known)):
        faults.append(f"There is no setting {prefix}.{name}.{did_you_mean(name, known)}")
    found = dict.fromkeys(known)
    for name, annotation in known.items():
        key, value = f"{prefix}.{name}", written.get(name)
        try:
            if is_dataclass(annotation):
                found[name] = _read(annotation, value, key, faults)
            else:
                found[name] = get_args(annotation)[1](value)
        except ValueError as error:
            faults.append(f"{key} is {value!r}, but must be {error.args[0]}.")
    return kind(**found)
