"""Twelve images that every kind of source must give under the same names."""

from tests.data.pictures import encoded, jpegs, picture, put, rows

SAMPLES = [
    (domain, label, split)
    for domain in ("art", "photo")
    for label in ("train", "cat")  # DomainNet has trains
    for split in ("train", "val", "test")
]


def jpeg(sample):
    return encoded(picture("/".join(sample)))


def assert_holds_samples(out, expected=None):
    """Each image is known by its bytes, since paths differ from source to source."""
    meaning, stored = rows(out), jpegs(out)
    assert len(meaning) == len(SAMPLES)
    assert {stored[path]: meaning[path] for path in meaning} == {
        jpeg(sample): expected(*sample) if expected else sample for sample in SAMPLES
    }


def arrange(root, pattern):
    for sample in SAMPLES:
        put(root, pattern.format(*sample).replace("/val/", "/Validation/"), jpeg(sample))
    return root
