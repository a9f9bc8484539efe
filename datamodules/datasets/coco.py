"""The COCO datamodule: photographs paired with tags extracted from their captions."""

import json
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from gan_zoo.datamodules.core.diagnostics import format_truncated_list
from gan_zoo.datamodules.core.paired import BasePairedDataModule, PairedData, Table
from gan_zoo.datamodules.io.decoding import build_image_domain
from gan_zoo.datamodules.io.image_store import ImageStore
from gan_zoo.domains import Attributes
from gan_zoo.errors import InputError, require

MAX_TAGS = 1000
_WORD_PATTERN = re.compile(r"[^\W\d_]+")
_FUNCTION_WORDS = """
a an the this that these those some any each every all both either neither other others another
such no not several many much more most few lots lot one two three four five six seven eight nine
ten i me my we us our you your he him his she her hers it its they them their itself himself
herself themselves who whom whose which what where when while why how there here something someone
am is are was were be been being has have had having do does did can could will would shall should
may might must about above across after against along alongside amid among amongst around as at
atop before behind below beneath beside besides between beyond by down during for from in inside
into like near nearby next of off on onto out outside over past through throughout to together
toward towards under underneath up upon with within without and or but nor so if than then also
very too just only almost away s t
"""


def read_captions(path: Path) -> dict[str, str]:
    """Read a COCO captions file.

    Args:
        path: The path of the JSON file.

    Returns:
        Each image's captions in lower case, one per line, by file name.

    Raises:
        InputError: If the file is truncated or is not in the COCO captions format.
    """
    try:
        document = json.loads(path.read_bytes())
        file_names = {image["id"]: image["file_name"] for image in document["images"]}
        captions = dict.fromkeys(file_names.values(), "")
        for annotation in document["annotations"]:
            captions[file_names[annotation["image_id"]]] += f" {annotation['caption'].lower()} \n"
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is not a complete COCO captions file: {error!r}") from error
    return captions


def find_frequent_words(captions: Mapping[str, str], word_count: int) -> list[str]:
    """Find the content words that occur in the captions of the most images.

    Args:
        captions: Each image's lower-case captions, by file name.
        word_count: The maximum number of words to return.

    Returns:
        Words in descending order of image count, with ties in alphabetical order.
    """
    image_counts = Counter(
        word for text in captions.values() for word in set(_WORD_PATTERN.findall(text))
    )
    content_words = image_counts.keys() - _FUNCTION_WORDS.split()
    return sorted(content_words, key=lambda word: (-image_counts[word], word))[:word_count]


def compute_tag_matrix(texts: Sequence[str], tags: Sequence[str]) -> Tensor:
    """Compute which tags occur in each image's captions.

    Args:
        texts: The lower-case captions of each of N images, one caption per line.
        tags: T words or phrases. A tag matches consecutive whole words within one caption.

    Returns:
        An (N, T) boolean tensor.

    Raises:
        InputError: If a tag contains no word, or two tags consist of the same words.
    """
    tag_ngrams = [tuple(_WORD_PATTERN.findall(tag.lower())) for tag in tags]
    tag_indices = {ngram: index for index, ngram in enumerate(tag_ngrams)}
    if len(tag_indices) != len(tags) or () in tag_indices:
        invalid_tags = [
            repr(tag)
            for tag, ngram in zip(tags, tag_ngrams, strict=True)
            if not ngram or tag_ngrams.count(ngram) > 1
        ]
        raise InputError(
            f"tags must be distinct words or phrases, got {format_truncated_list(invalid_tags)}."
        )
    ngram_lengths = set(map(len, tag_indices))
    is_present = torch.zeros(len(texts), len(tags), dtype=torch.bool)
    for row, text in zip(is_present.numpy(), texts, strict=True):
        for words in map(_WORD_PATTERN.findall, text.splitlines()):
            ngrams = (
                ngram
                for length in ngram_lengths
                for ngram in zip(*(words[offset:] for offset in range(length)), strict=False)
            )
            row[[tag_indices[ngram] for ngram in ngrams if ngram in tag_indices]] = True
    return is_present


class CocoDataModule(BasePairedDataModule):
    """COCO photographs (x), centre-cropped to a square, and their tags (y).

    The official `val` split is the test split.

    Args:
        image_size: The height and width of the images, in pixels.
        tags: A list of words or phrases, or the number of most frequent content words to take from
            the training captions. The maximum is 1,000 tags.
        year: The year of the COCO release.
        **kwargs: Options of `BasePairedDataModule`.
    """

    def __init__(
        self,
        image_size: int = 64,
        tags: int | list[str] = MAX_TAGS,
        year: int = 2017,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        tag_count = tags if isinstance(tags, int) else len(tags)
        require(
            1 <= tag_count <= MAX_TAGS,
            f"tags must specify 1 to {MAX_TAGS:,} tags, got {tag_count:,}.",
        )
        self.image_domain = build_image_domain(image_size, 3)
        self.tags = tags
        self.year = year

    def _read_split(self, split: str) -> tuple[Path, dict[str, str]]:
        """Return the image directory of `split`, and its images' captions by sorted file name."""
        dataset_directory = self.root / "coco" if (self.root / "coco").is_dir() else self.root
        image_directory = dataset_directory / f"{split}{self.year}"
        captions_path = dataset_directory / "annotations" / f"captions_{image_directory.name}.json"
        require(
            image_directory.is_dir() and captions_path.is_file(),
            f"COCO needs {image_directory.absolute()}/ and {captions_path.absolute()}. Download "
            "them from https://cocodataset.org, or pass --data.root.",
        )
        captions = read_captions(captions_path)
        names = sorted(captions.keys() & {path.name for path in image_directory.iterdir()})
        require(names, f"None of the images listed in {captions_path} is in {image_directory}.")
        return image_directory, {name: captions[name] for name in names}

    def _build_table(self, directory: Path, captions: dict[str, str], tags: list[str]) -> Table:
        images = ImageStore(directory, list(captions), self.image_domain)
        return Table(images, compute_tag_matrix(list(captions.values()), tags))

    def load(self) -> PairedData:
        """Load both splits from `root`, and tag their images."""
        train_directory, train_captions = self._read_split("train")
        test_directory, test_captions = self._read_split("val")
        tags = (
            find_frequent_words(train_captions, self.tags)
            if isinstance(self.tags, int)
            else self.tags
        )
        train = self._build_table(train_directory, train_captions, tags)
        test = self._build_table(test_directory, test_captions, tags)
        return PairedData(self.image_domain, Attributes(tags), train, test=test)
