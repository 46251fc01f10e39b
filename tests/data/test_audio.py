"""Clips of sound, from their files to the prepared form."""

import io
import struct
import wave
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import soundfile

from lamina.data.sounds import decode_clip
from lamina.errors import InputError
from lamina.inputs.audio import Clips
from lamina.models.waves import Waves
from tests.data.bench import labels_of

TASK = {"task": "audio-classification"}


def tone(hertz=440, rate=8_000, seconds=0.25):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)


def encoded(samples, rate=8_000, kind="WAV", depth=None):
    soundfile.write(buffer := io.BytesIO(), samples, rate, depth, format=kind)
    return buffer.getvalue()


def clips_of(split):
    return list(map(decode_clip, split.contents("audio", np.arange(len(split))), split.column("seconds")))


def with_sizes(content, whole, data):
    return content[:4] + struct.pack("<I", whole) + content[8:40] + struct.pack("<I", data) + content[44:]


def test_every_rate_depth_and_count_of_channels_in_one_set_gives_the_same_tone(bench):
    forms = [
        (8_000, "WAV", "PCM_U8", [1]),
        (8_000, "WAV", "ULAW", [1]),
        (11_025, "WAV", "PCM_16", [1.5, 0.5]),
        (16_000, "WAV", "DOUBLE", [1]),
        (22_050, "WAV", "PCM_32", [1]),
        (44_100, "FLAC", "PCM_16", [1, 1]),
        (48_000, "WAVEX", "PCM_24", [0, 1, 1.5, 1.5, 1, 1]),
        (96_000, "FLAC", "PCM_24", [1]),
        (192_000, "RF64", "FLOAT", [1]),
    ]
    for row, (rate, kind, depth, gains) in enumerate(forms):
        name = f"clips/{row % 2}/{row}.{'flac' if kind == 'FLAC' else 'WAV'}"
        bench.file(name, encoded(np.outer(tone(rate=rate, seconds=0.2), gains), rate, kind, depth))
    split = bench.read("clips", **TASK)
    assert (labels_of(split), bench.notices) == (["0"] * 5 + ["1"] * 4, [])
    for clip in clips_of(split):
        expected = tone(rate=16_000, seconds=0.2)
        assert clip.at(16_000)[200:-200] == pytest.approx(expected[200:-200], abs=0.02)


def test_a_file_of_python_s_own_writer_gives_its_samples_at_a_full_scale_of_one():
    with wave.open(buffer := io.BytesIO(), "wb") as file:
        file.setparams((2, 2, 8_000, 0, "NONE", ""))
        file.writeframes(struct.pack("<4h", -32_768, -32_768, 16_384, 0))
    assert decode_clip(buffer.getvalue()).wave.tolist() == [-1, 0.25]


def test_a_tone_that_the_lower_rate_cannot_hold_is_filtered_out_and_not_folded_down():
    lowered = decode_clip(encoded(tone(15_000, 48_000), 48_000)).at(16_000)
    assert np.abs(lowered[200:-200]).max() < 1e-3


@pytest.mark.parametrize("layout", ["metadata", "table", "no suffixes", "parquet", "hub"])
def test_tables_give_each_clip_its_label(bench, layout):
    clips = {f"{row}.wav": encoded(tone(seconds=row / 10)) for row in (3, 1, 2)}
    rows = "".join(f"{name},{'odd' if int(name[0]) % 2 else 'even'}\n" for name in clips)
    if layout in ("parquet", "hub"):
        audio = [{"bytes": content, "path": name} for name, content in clips.items()]
        bench.file("set/data/test-00000-of-00001.parquet", b"")
        table = pa.table({"file": list(clips), "audio": audio, "label": ["odd", "odd", "even"]})
        pq.write_table(table, bench.folder / "set/data/test-00000-of-00001.parquet")
    else:
        for name, content in clips.items():
            bench.file(f"set/{name}", content)
        rows = rows.replace(".wav", "") if layout == "no suffixes" else rows
        bench.file("set/metadata.csv" if layout == "metadata" else "labels.csv", f"file_name,label\n{rows}")
    files = ["labels.csv", "set"] if layout in ("table", "no suffixes") else "set"
    split = bench.prepare(hub="./set", **TASK)["test"] if layout == "hub" else bench.read(files, **TASK)
    assert labels_of(split) == ["odd", "odd", "even"]
    assert [len(clip.wave) for clip in clips_of(split)] == [2_400, 800, 1_600]


_WAV, _FLAC = encoded(tone(seconds=1)), encoded(np.random.default_rng(0).normal(0, 0.1, 20_000), kind="FLAC")
_BROKEN = {
    "empty": (b"", r"broken \(it is empty\)"),
    "text": (b"not a sound" * 9, "broken"),
    "no samples": (encoded(np.zeros(0)), "holds no sample"),
    "header alone": (_WAV[:44], "truncated"),
    "last sample lost": (_WAV[:-2], "truncated"),
    "half a large file": (encoded(tone(), kind="RF64")[:2_000], "truncated"),
    "half a flac": (_FLAC[: len(_FLAC) // 2], "broken"),
    "flac without its last frame": (_FLAC[: _FLAC.rfind(b"\xff\xf8")], "broken"),
    "stale header": (with_sizes(_WAV, 136, 100), "does not give its whole length"),
    "nan": (encoded(np.append(tone(), np.nan), depth="FLOAT"), "not finite"),
    "infinite": (encoded(np.append(tone(), -np.inf), depth="FLOAT"), "not finite"),
    "unscaled": (encoded(tone() * 65_536, depth="FLOAT"), "full scale is 1"),
    "opposite channels": (encoded(np.outer(tone(), [1, -1])), "cancel"),
    "another format": (encoded(tone(), kind="OGG"), "is OGG.*WAV or FLAC"),
    "long": (encoded(tone(1, 10, 121), 10), r"lasts 121\.0 s, and the limit is 120.*`max_seconds`"),
}


@pytest.mark.parametrize("fault", _BROKEN)
def test_a_faulty_clip_is_refused_with_its_file(bench, fault):
    content, words = _BROKEN[fault]
    bench.file("clips/a/good.wav", _WAV)
    bench.file("clips/b/bad.wav", content)
    with pytest.raises(InputError, match=rf"clips/b/bad\.wav: the clip.*{words}"):
        bench.read("clips", **TASK)


def test_a_faulty_clip_of_a_table_is_named_by_its_row_and_its_file(bench):
    bench.file("set/a.wav", _WAV)
    bench.file("set/b.wav", _WAV[:999])
    bench.file("set/metadata.csv", "file_name,label\na.wav,x\nb.wav,y\n")
    with pytest.raises(InputError, match=r"metadata\.csv, line 3, .*set/b\.wav: the clip is truncated"):
        bench.read("set", **TASK)


@pytest.mark.parametrize("sizes", [(0xFFFFFFFF, 0xFFFFFFFF), (0x7FFFF024, 0x7FFFF000), (len(_WAV), 16_000)])
def test_the_headers_of_pipes_and_of_careless_writers_lose_no_sample(sizes):
    assert decode_clip(with_sizes(_WAV, *sizes)).wave == pytest.approx(tone(seconds=1), abs=1e-4)


def test_clips_are_cut_only_when_asked_and_that_and_silence_are_told(bench):
    bench.file("clips/a/long.wav", _WAV)
    bench.file("clips/b/quiet.wav", encoded(np.zeros(800)))
    long, quiet = clips_of(bench.read("clips", max_seconds=0.5, **TASK))
    assert (long.wave, quiet.wave.tolist()) == (pytest.approx(tone(seconds=0.5), abs=1e-4), [0] * 800)
    assert bench.said("long.wav: the clip is cut short at `max_seconds` (1 of 2 clips)")
    assert bench.said("quiet.wav: the clip is silent (1 of 2 clips)")


@pytest.mark.parametrize("others", [[], ["clips/a/1.wav", "clips/a/2.wav", "clips/b/3.wav"]])
def test_clips_of_another_format_are_never_left_out(bench, others):
    for name in ("clips/b/4.mp3", *others):
        bench.file(name, _WAV)
    with pytest.raises(InputError, match=r"4\.mp3 is of a kind that is not read.*WAV or FLAC"):
        bench.read("clips", **TASK)


def test_copies_in_another_format_stay_on_one_side_of_a_cut(bench):
    for row in range(12):
        samples = (tone(200 + 50 * row) * 30_000).astype(np.int16)
        bench.file(f"clips/{row % 2}/{row}.wav", encoded(samples))
        bench.file(f"clips/{row % 2}/copy-{row}.flac", encoded(np.stack([samples] * 2, axis=1), kind="FLAC"))
    splits = bench.prepare(files={"train": "clips"}, split={"test": 8}, **TASK)
    names = [sorted(name.removeprefix("copy-").split(".")[0] for name in one.column("file")) for one in splits.values()]
    assert (sorted(map(len, names)), set(names[0]) & set(names[1])) == ([8, 16], set())
    assert bench.read("clips", **TASK).rows_also_in(splits["test"]) == 8


def test_a_group_keeps_speakers_apart(bench):
    rows = [(f"{speaker}-{take}.wav", take % 2, speaker) for speaker in ("ann", "bo", "cy") for take in range(4)]
    for row, (name, _, _) in enumerate(rows):
        bench.file(f"set/{name}", encoded(tone(200 + 50 * row)))
    bench.file("set/metadata.csv", "file_name,digit,speaker\n" + "".join("{},{},{}\n".format(*row) for row in rows))
    splits = bench.prepare(files={"train": "set"}, label="digit", split={"test": 0.3, "group": "speaker"}, **TASK)
    train, test = ({name.split("-")[0] for name in splits[split].column("file")} for split in ("train", "test"))
    assert (len(train), len(test), train & test) == (2, 1, set())
    assert not bench.said("`split.group` parts only")
    bench.plan(files={"train": "set", "test": "set"}, label="digit", split={"group": "speaker"}, **TASK)
    assert bench.said("comes with its own test rows. Check that they share no `speaker`")


def test_rows_that_name_parts_of_one_recording_are_refused(bench):
    for name in ("a", "b"):
        bench.file(f"set/{name}.wav", _WAV)
    bench.file("set/metadata.csv", rows := "file_name,Start Time,label\na.wav,0,x\nb.wav,0.5,y\n")
    assert labels_of(bench.read("set", **TASK)) == ["x", "y"]
    bench.file("set/metadata.csv", rows.replace("b.wav", "a.wav"))
    with pytest.raises(InputError, match=r"line 3: an earlier row has 'a\.wav' with another 'Start Time'"):
        bench.read("set", **TASK)


def test_a_clip_without_a_label_is_not_said_to_be_of_a_class(bench):
    for name in ("train/short.wav", "test/high/a.wav", "test/low/b.wav"):
        bench.file(name, encoded(tone()))
    split = bench.prepare(files={"train": "train", "test": "test"}, unlabelled_train=True, **TASK)["train"]
    with pytest.raises(InputError, match=r"short\.wav \(row 1 of the train data\): the clip lasts 0\.25 s"):
        Clips(split.with_any_labels(), Waves(SimpleNamespace(sampling_rate=8_000), shortest=4_000))
