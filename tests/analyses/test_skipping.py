import numpy as np
import polars as pl
import pytest
import transformers


def test_skipping_gives_f1_of_the_positive_class_and_matthews(lab, zoo, study, curves):
    folder = zoo.folder("llama-classifier", ("other", "pet"))
    data = {"coarse": {"pet": ["cat", "dog"], "other": "bird"}, "positive": "other"}
    found = curves(study("texts", {"hf": str(folder)}, run={"data": data}, analyses={"skipping": {}}))
    rows, tokenizer = pl.read_csv(lab.folder / "test.csv"), transformers.AutoTokenizer.from_pretrained(folder)
    texts, actual = [tokenizer(text, return_tensors="pt") for text in rows["text"]], rows["label"].to_numpy() == "bird"
    for block in range(3):
        model = zoo.original("llama-classifier", ("other", "pet"))
        del model.model.layers[block]
        predicted = np.array([model(**text, use_cache=False).logits.argmax().item() == 0 for text in texts])
        f1 = 2 * (predicted & actual).sum() / (predicted.sum() + actual.sum())
        expected = pytest.approx([f1, np.corrcoef(predicted, actual)[0, 1]])
        assert [found[f"{name}_if_skipped"][block] for name in ("f1", "matthews")] == expected
