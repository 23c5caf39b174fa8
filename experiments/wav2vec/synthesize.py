"""Writes the embedded speech: `python -m sweep.experiments.wav2vec.synthesize`. Needs espeak-ng.

Each clip is a stretch of fixed length from a random sentence, so neither its length nor its words
give away the target, the speaking rate that espeak-ng was set to.
"""

import csv
import random
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import soundfile

from sweep.experiments.wav2vec import audio
from sweep.experiments.wav2vec.manifest import EMBEDDED

RATE = 8000
SECONDS = 1.2
CLIPS_PER_VOICE = 14
VOICES = {
    "train": "en-us+m1 en-us+f1 en+m2 en+f2 en-gb-scotland+m3 en-029+f3 en-gb-x-rp+m4 en-us+m7 "
    "en+Andy en-us+Annie en-029+david en-gb-x-rp+linda",
    "val": "en-us+m5 en+f4 en-gb-scotland+f5 en-gb-x-rp+m6",
}
PARTS = (
    "the baker|my neighbour|a tired pilot|our teacher|the young farmer|her brother|a tall nurse",
    "carried|painted|found|borrowed|counted|delivered|repaired|forgot",
    "seven boxes|the green ladder|a heavy basket|those old chairs|twelve lanterns|the wooden boat",
    "near the river|behind the station|under a bridge|across the market|beside the garden",
    "before breakfast|on Monday evening|during the storm|after the concert|late last winter",
)


def synthesize(folder: Path, clips_per_voice: int = CLIPS_PER_VOICE) -> None:
    rng = random.Random(0)
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["path", "words_per_minute", "voice", "split"]]
    for split, voices in VOICES.items():
        for voice in voices.split():
            for _ in range(clips_per_voice):
                name, speed = f"{len(rows):03}.flac", rng.randint(100, 300)
                _speak(folder / name, voice, speed, rng)
                rows.append([name, str(speed), voice, split])
    with (folder / EMBEDDED.name).open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(rows)


def _speak(path: Path, voice: str, speed: int, rng: random.Random) -> None:
    sentence = " ".join(rng.choice(part.split("|")) for part in PARTS)
    options = ["-z", "-v", voice, "-s", str(speed), "-p", str(rng.randint(30, 70))]
    with tempfile.NamedTemporaryFile(suffix=".wav") as spoken:
        subprocess.run(["espeak-ng", *options, "-w", spoken.name, sentence], check=True)
        samples = audio.read(Path(spoken.name), RATE)
    length = int(SECONDS * RATE)
    start = rng.randrange(len(samples) - length)
    clip = samples[start : start + length]
    soundfile.write(path, 0.9 * clip / abs(clip).max(), RATE, subtype="PCM_S8")


if __name__ == "__main__":
    if not shutil.which("espeak-ng"):
        sys.exit("espeak-ng is not on the PATH. On Debian or Ubuntu:  apt install espeak-ng")
    synthesize(Path(sys.argv[1]) if len(sys.argv) > 1 else EMBEDDED.parent)
