"""Embeds paragraphs of Python's language reference with sentence-transformers: stock, then packed.

pip install "maskfuse[hf]" sentence-transformers
python examples/embed_sentences.py
"""

import argparse
import copy
import time
from pydoc_data.topics import topics

import numpy as np
from sentence_transformers import SentenceTransformer
from tqdm import trange

import maskfuse as mf

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
QUESTION = "What happens if an exception is raised in a finally clause?"
BATCH = 32


def paragraphs() -> list[str]:
    """The prose among the help texts that come with Python."""
    found = (" ".join(part.split()) for text in topics.values() for part in text.split("\n\n"))
    return list(dict.fromkeys(text for text in found if text[:1].isupper() and text.endswith(".")))


def embed(name: str, model: SentenceTransformer, texts: list[str]) -> tuple[np.ndarray, float]:
    """A batch at a time, as they would reach a server, which cannot sort them all by length."""
    model.encode(texts[:2])
    start = time.perf_counter()
    parts = [model.encode(texts[i : i + BATCH]) for i in trange(0, len(texts), BATCH, desc=name)]
    return np.concatenate(parts), time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--count", type=int, default=320, help="paragraphs to embed")
    texts = paragraphs()
    texts = [texts[i] for i in np.random.default_rng(0).permutation(len(texts))]
    texts = texts[: parser.parse_args().count]

    stock = SentenceTransformer(MODEL)
    packed = mf.hf.pack(copy.deepcopy(stock))

    expected, stock_seconds = embed("stock", stock, texts)
    got, seconds = embed("packed", packed, texts)
    print(f"stock {stock_seconds:.1f} s, packed {seconds:.1f} s: {stock_seconds / seconds:.1f}x")
    print(f"the embeddings differ by at most {np.abs(got - expected).max():.0e}")
    print(f"\n{QUESTION}\n{texts[np.argmax(got @ packed.encode(QUESTION))]}")


if __name__ == "__main__":
    main()
