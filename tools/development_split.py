"""A split file on which settings can be compared without reading the test images.

    python tools/development_split.py PACS-LT.csv PACS.csv > development.csv

It has the first file's train and val rows. In place of its test rows come training images of the second file that
the first leaves unused, up to 60 of each domain and class.
"""

import argparse
import csv
import sys
from collections import Counter
from pathlib import Path

PER_PAIR = 60


def read(file: Path) -> list[dict[str, str]]:
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("cut", type=Path)
    parser.add_argument("whole", type=Path)
    args = parser.parse_args()
    cut = read(args.cut)
    used, taken = {row["path"] for row in cut}, Counter[tuple[str, str]]()
    writer = csv.DictWriter(sys.stdout, ["env", "label", "path", "split"], lineterminator="\n")
    writer.writeheader()
    writer.writerows(row for row in cut if row["split"] != "test")
    for row in read(args.whole):
        pair = row["env"], row["label"]
        if row["split"] == "train" and row["path"] not in used and taken[pair] < PER_PAIR:
            taken[pair] += 1
            writer.writerow({**row, "split": "test"})


if __name__ == "__main__":
    main()
