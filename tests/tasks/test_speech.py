"""Speech models against plain transformers, which is given one clip at a time."""

import copy
import functools

import numpy as np
import pytest
import soundfile
import soxr
import torch
import transformers
from safetensors.torch import load_file, save_file

import lamina
from lamina.activations.parquet import FeatureCache
from lamina.activations.scores import read_scores
from lamina.data.prepared import PreparedSplit
from lamina.errors import InputError
from lamina.export.card import Card
from lamina.export.folder import write_model
from lamina.export.format import Export
from lamina.inputs import audio
from lamina.models.build import build_network
from lamina.models.network import Shape
from lamina.registry import TASKS
from lamina.study.schema.model import Model
from lamina.study.schema.train import Train
from lamina.training.batches import Feed
from tests.zoo import SAVED, scramble

pytestmark = pytest.mark.filterwarnings("ignore::lamina.errors.Notice", "ignore:Support for mismatched key_padding")

TASK, CLASSES = "audio-classification", ["high", "low"]
_STEADY = dict.fromkeys(("hidden_dropout", "attention_dropout", "activation_dropout", "layerdrop"), 0.0)
_LARGE = {"do_stable_layer_norm": True, "feat_extract_norm": "layer", "conv_bias": True}


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    @functools.cache
    def save(name, **changes):
        kind, whisper = getattr(transformers, name), name.startswith("Whisper")
        sizes = (SAVED["whisper"][1] if whisper else SAVED["wav2vec2"][1] | _STEADY) | changes
        torch.manual_seed(0)
        model = scramble(kind(kind.config_class(**sizes, id2label=dict(enumerate(CLASSES)))))
        mels = transformers.WhisperFeatureExtractor(feature_size=8, chunk_length=1)
        extractor = mels if whisper else transformers.Wav2Vec2FeatureExtractor()
        for part in (model, extractor):
            part.save_pretrained(folder := tmp_path_factory.getbasetemp() / f"{name}-{'-'.join(changes)}")
        return folder, model, extractor

    return save


def built(folder, **settings):
    return build_network(Model(hf=str(folder), **settings), Shape(CLASSES, 0, None, TASK), 0)


def noises(*lengths):
    return [np.random.default_rng(length).normal(0.05, 0.1, length).astype(np.float32) for length in lengths]


@torch.no_grad()
def plainly(model, extractor, wave):
    """The mean of layers 0 to L over the clip's own frames, and the model's output."""
    whisper = model.config.model_type == "whisper"
    body = model.get_encoder() if whisper else model.base_model
    blocks, found = (body if whisper else body.encoder).layers, []
    hooks = [blocks[0].register_forward_pre_hook(lambda _, given: found.append(given[0]))]
    for block in blocks:
        hooks.append(
            block.register_forward_hook(lambda _, __, out: found.append(out[0] if type(out) is tuple else out))
        )
    given = extractor(wave, sampling_rate=16_000, return_tensors="pt")[extractor.model_input_names[0]]
    output = (model if "Classification" in type(model).__name__ else body)(given)[0]
    for hook in hooks:
        hook.remove()
    frames = -(-len(wave) // 320) if whisper else None
    return torch.stack([hidden[0, :frames].mean(dim=0) for hidden in found]), output[0]


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("Wav2Vec2ForCTC", {}),
        ("Wav2Vec2Model", {"use_weighted_layer_sum": True}),
        ("Wav2Vec2ForPreTraining", _LARGE),
        ("Wav2Vec2ForSequenceClassification", _LARGE),
        ("HubertModel", {"conv_pos_batch_norm": True}),
        ("HubertForSequenceClassification", {}),
        ("WavLMForSequenceClassification", {}),
        ("Data2VecAudioForCTC", {}),
        ("UniSpeechSatForCTC", {}),
        ("WhisperForConditionalGeneration", {}),
        ("WhisperModel", {}),
        ("WhisperForAudioClassification", {}),
    ],
)
@torch.no_grad()
def test_a_clip_in_a_padded_batch_has_the_layers_and_logits_that_it_has_alone(saved, name, changes):
    folder, original, extractor = saved(name, **changes)
    network, waves = built(folder), noises(90, 3_333, 700)
    model, start = network.model, network.model.embed(network.preprocess(waves))
    states = [start, *model.states(start)]
    features = torch.stack([model.pool(state, "readout") for state in states], dim=1)
    expected, outputs = zip(*(plainly(original, extractor, wave) for wave in waves), strict=True)
    torch.testing.assert_close(features, torch.stack(expected), rtol=1e-4, atol=1e-4)
    assert network.has_trained_head == ("Classification" in name)
    if network.has_trained_head:
        torch.testing.assert_close(model.readout(states[-1]), torch.stack(outputs), rtol=1e-4, atol=1e-4)
        rest = model.advance(states[1].rows(torch.tensor([2])), after=1)
        torch.testing.assert_close(model.readout(rest)[0], outputs[2], rtol=1e-4, atol=1e-4)


def test_a_kin_whose_blocks_read_the_padding_is_refused_by_name(saved):
    folder, *_ = saved("Wav2Vec2ConformerModel")
    with pytest.raises(InputError, match=r"Conformer.*not supported: padding changes"):
        built(folder)


def test_a_head_on_a_weighted_sum_of_layers_is_refused_and_its_body_can_be_studied(saved):
    folder, *_ = saved("Wav2Vec2ForSequenceClassification", use_weighted_layer_sum=True)
    with pytest.raises(InputError, match=r"`use_weighted_layer_sum`.*`head: new`"):
        built(folder)
    with pytest.raises(InputError, match="layer_weights"):
        built(folder, args={"use_weighted_layer_sum": False})
    assert not built(folder, head="new").has_trained_head


def test_a_checkpoint_without_the_vector_for_masked_frames_trains_from_a_finite_one(saved):
    folder, *_ = saved("HubertForCTC")
    weights = load_file(folder / "model.safetensors")
    del weights["hubert.masked_spec_embed"]
    save_file(weights, folder / "model.safetensors")
    vector = built(folder).model.body.masked_spec_embed
    assert 0 <= vector.min() < vector.max() <= 1


@pytest.mark.parametrize(
    ("name", "changes"),
    [
        ("HubertForSequenceClassification", {"mask_time_prob": 0.3, "mask_feature_prob": 0.3}),
        ("WavLMForSequenceClassification", {}),
    ],
)
def test_training_masks_frames_as_the_library_does_for_a_clip_alone(saved, name, changes):
    folder, original, extractor = saved(name, **changes)
    # The second clip is shorter than one mask, which the library cannot train on.
    network, waves, seen = built(folder), noises(3_000, 200, 5_000), set()
    given = extractor(waves[0], sampling_rate=16_000, return_tensors="pt")[extractor.model_input_names[0]]

    def seeded(seed, model, forward):
        np.random.seed(seed)
        torch.manual_seed(seed)
        logits = forward(model.train())[0]
        first = next(weight for name, weight in model.named_parameters() if "conv" in name)
        return logits, torch.autograd.grad(logits.sum(), first)

    for seed in range(4):
        ours = seeded(seed, network.model, lambda model: model(network.preprocess(waves)))
        theirs = seeded(seed, original, lambda model: model(given).logits)
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-3)
        seen.add(round(ours[0][0].item(), 4))
    original.eval()
    assert len(seen) > 1


def write_clips(folder, count, seed):
    """Noisy tones at three rates, of 0.1 to 0.3 s. Returns them at 16 kHz, in the order in which they are read."""
    rng, waves = np.random.default_rng(seed), []
    for name, hertz in zip(CLASSES, (2_500, 300), strict=True):
        (folder / name).mkdir(parents=True)
        for row in range(count // 2):
            rate = (8_000, 16_000, 22_050)[row % 3]
            times = np.arange(int(rate * rng.uniform(0.1, 0.3))) / rate
            wave = (0.4 * np.sin(2 * np.pi * hertz * times) + rng.normal(0, 0.05, len(times))).astype(np.float32)
            soundfile.write(folder / name / f"{row:02}.wav", wave, rate, "FLOAT")
            waves.append(soxr.resample(wave, rate, 16_000) if rate != 16_000 else wave)
    return waves


def study_of(lab, folder, data=None, **rest):
    dataset = {"task": TASK, "files": {"train": "train", "test": "test"}} | (data or {})
    return lab.write(base={"datasets": {"tones": dataset}, "models": {"net": {"hf": str(folder)}}} | rest)


@pytest.fixture
def clips(lab):
    write_clips(lab.folder / "train", 24, seed=0)
    return write_clips(lab.folder / "test", 12, seed=1)


@pytest.mark.parametrize("name", ["HubertForSequenceClassification", "WhisperForAudioClassification"])
def test_the_cache_holds_each_file_s_own_features_and_prediction(lab, saved, clips, name):
    folder, original, extractor = saved(name)
    lab.run(study := study_of(lab, folder, {"files": {"test": "test"}}))
    features, logits = map(torch.stack, zip(*(plainly(original, extractor, wave) for wave in clips), strict=True))
    (cache,) = lab.folders(study, "cache")
    for layer in range(4):
        assert FeatureCache(cache).read(layer) == pytest.approx(features[:, layer].numpy(), abs=2e-4)
    assert read_scores(cache)[0]["confidence"][-1] == pytest.approx(logits.softmax(1).amax(1).numpy(), abs=1e-4)


@pytest.mark.slow
@pytest.mark.usefixtures("clips")
def test_training_learns_the_tones_and_every_analysis_reads_it(lab, saved):
    analyses = {name: {} for name in ("profile", "selection", "skipping", "exits")}
    analyses["similarity"] = {"measures": ["cka", "cka_deconfounded"]}
    analyses["stitching"] = {"name": "s", "vary": "train.objective", "layers": [1], "controls": ["self"]}
    claim = {"claim": "c", "figure": {"metric": "accuracy", "layer": "first"}, "expect": "higher"}
    study = study_of(
        lab,
        saved("Wav2Vec2ForCTC")[0],
        run={"train": {"steps": 20, "batch_size": 8, "lr": 0.01, "validate_every": 20}},
        grid={"train.objective": ["standard", "aligned"]},
        analyses=analyses,
        claims=[claim | {"compare": {"train.objective": ["aligned", "standard"]}}],
    )
    lab.run(study)
    accuracy = lab.table(study, "layers").filter(metric="accuracy")
    assert accuracy.filter(layer=3)["value"].to_list() == [1, 1]
    aligned = lab.table(study, "runs").filter(**{"train.objective": "aligned"})["run"].item()
    assert accuracy.filter(run=aligned)["value"].to_list() == [1, 1, 1]
    assert lab.table(study, "claims")["effect"].count() == 1
    assert lab.table(study, "stitching")["penalty"].min() == 0


@pytest.mark.parametrize(
    ("name", "samples", "words"),
    [
        ("Wav2Vec2ForCTC", 44, r"needs 0\.005625 s; remove it"),
        ("WhisperModel", 8_001, r"takes 1 s; divide it.*`max_seconds: 1`"),
    ],
)
@pytest.mark.usefixtures("clips")
def test_a_clip_that_the_model_cannot_take_is_named(lab, saved, name, samples, words):
    soundfile.write(lab.folder / "test/low/odd.wav", noises(samples)[0], 8_000)
    with pytest.raises(InputError, match=rf"odd\.wav \(row 13 of the test data, of the class 'low'\).*{words}"):
        lab.run(study_of(lab, saved(name)[0], {"files": {"test": "test"}}))


@pytest.mark.usefixtures("clips")
def test_no_pass_holds_more_sound_than_its_bound(lab, saved, monkeypatch):
    monkeypatch.setattr(audio, "BATCH_SECONDS", 2)
    monkeypatch.setattr(audio, "TRAINING_SECONDS", 3)
    folder, task = saved("WhisperModel")[0], TASKS.load(TASK)
    lab.run(study := study_of(lab, folder, {"files": {"test": "test"}}))
    examples = task.examples(PreparedSplit(lab.folders(study, "prepare")[0]), built(folder))
    assert [len(rows) for group in examples.groups() for rows in group] == [2] * 6
    passes = next(Feed(examples, task, Train(batch_size=8, steps=1), seed=0).batches(0, torch.device("cpu")))
    assert [(len(one.batch.labels), one.factor) for one in passes] == [(3, 3 / 8), (3, 3 / 8), (2, 2 / 8)]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"run": {"train": {"augment": "flip"}}}, "applies to image-classification"),
        ({"run": {"cache": {"pooling": "first"}}}, "choose from: readout, mean"),
        ({"run": {"data": {"text": 0}}}, "does not apply to audio-classification"),
        ({"run": {"data": {"task": "text-classification"}}}, "does audio-classification"),
    ],
)
@pytest.mark.usefixtures("clips")
def test_what_cannot_apply_is_refused_before_any_job(lab, saved, changes, words):
    with pytest.raises(InputError, match=words):
        lab.freeze(study_of(lab, saved("WhisperModel")[0], **changes))


@pytest.mark.usefixtures("clips")
def test_stitching_wav2vec2_to_whisper_is_refused_before_any_job(lab, saved):
    models = {"a": "HubertForSequenceClassification", "b": "WhisperForAudioClassification"}
    models = {key: {"hf": str(saved(name)[0])} for key, name in models.items()}
    stitching = {"stitching": {"name": "s", "vary": "model"}}
    with pytest.raises(InputError, match="their frames do not match"):
        lab.freeze(study_of(lab, None, models=models, grid={"model": ["a", "b"]}, analyses=stitching))


@pytest.mark.parametrize("name", ["Wav2Vec2ForSequenceClassification", "WhisperForAudioClassification"])
@torch.no_grad()
def test_an_export_without_a_block_hears_files_and_arrays_as_its_library_does(saved, tmp_path, name):
    folder, original, extractor = saved(name)
    network, out = built(folder), tmp_path / "out"
    network.model.keep([1, 3], network.example())
    write_model(Export(network, Model(hf=str(folder)), None, False, None, {}, max_seconds=0.2), out, Card())
    write_clips(tmp_path, 4, seed=1)
    paths = sorted(tmp_path.glob("*/*.wav"))
    waves = [soxr.resample(wave[: rate // 5], rate, 16_000) for wave, rate in map(soundfile.read, paths)]
    original = copy.deepcopy(original)
    del (original.encoder if name.startswith("Whisper") else original.base_model.encoder).layers[1]
    expected = torch.stack([plainly(original, extractor, wave)[1] for wave in waves]).numpy()
    again = transformers.AutoModelForAudioClassification.from_pretrained(out)
    own = transformers.AutoFeatureExtractor.from_pretrained(out)
    assert plainly(again, own, waves[0])[1].numpy() == pytest.approx(expected[0], abs=1e-4)
    model, (samples, rate) = lamina.load(out), soundfile.read(paths[0])
    assert model.infer(paths, batch_size=3).logits == pytest.approx(expected, abs=1e-4)
    assert model.infer([(np.stack([samples] * 2, 1), rate)]).logits == pytest.approx(expected[:1], abs=1e-4)
    for wrong in (samples, [samples], (samples, rate), [(samples[None], rate)], [(rate, samples)]):
        with pytest.raises(InputError, match=r"input 0: .*`\(samples, rate\)`"):
            model.predict(wrong)


def test_without_a_head_wav2vec2_is_saved_as_a_body_and_whisper_is_refused(saved, tmp_path):
    def write(name):
        folder = saved(name)[0]
        write_model(Export(built(folder), Model(hf=str(folder)), None, False, None, {}), tmp_path / name, Card())
        return transformers.AutoConfig.from_pretrained(tmp_path / name).architectures

    assert write("Wav2Vec2ForCTC") == ["Wav2Vec2Model"]
    with pytest.raises(InputError, match="cannot load its encoder alone; train a head"):
        write("WhisperModel")
