"""Write the labels file that the smile configs take as data.extra, and those to test them on.

In the directory OUT it writes:
    open.csv     FairFace's training faces and GENKI's, for `smile-open`.
    extra.csv    The same and, with --ferplus, FER+'s clearly unhappy and clearly happy faces.
    choose.csv   A validation split of FairFace's training faces, excluded from both.
    fairface.csv, genki.csv, ferplus.csv    The test faces.
"""

import argparse
from pathlib import Path

import pandas as pd

from ccnf_torch.face_datasets.ferplus import SPLIT_DIRECTORIES

#: One FairFace training face in this many is held out for validation.
VALIDATION_DIVISOR = 16
#: The votes, of ten, that make a FER+ face clearly unhappy or clearly happy.
MIN_UNHAPPY_VOTES, MIN_HAPPY_VOTES = 7, 9
#: The sample sizes. With only unhappy faces, a network would learn FER2013's image statistics.
UNHAPPY_COUNT, HAPPY_COUNT = 3000, 1000
MIN_HAPPY_INTENSITY = 1.75
#: The box of a face that fills FER2013's 48x48 pixels.
FER_BOX = {"x1": 3.84, "y1": 0, "x2": 44.16, "y2": 48}


def read_labels(path: Path) -> pd.DataFrame:
    """Read a labels file, and make its image paths absolute."""
    faces = pd.read_csv(path)
    return faces.assign(image=[path.resolve().parent / name for name in faces["image"]])


def read_ferplus(directory: Path) -> pd.DataFrame:
    """Read FER+'s votes, and add each face's path, box and sum of unhappy votes."""
    faces = pd.read_csv(directory / "fer2013new.csv").dropna(subset="Image name")
    names = zip(faces["Usage"], faces["Image name"], strict=True)
    return faces.assign(
        image=[directory.resolve() / SPLIT_DIRECTORIES[usage] / name for usage, name in names],
        unhappy=faces["anger"] + faces["fear"] + faces["sadness"],
        **FER_BOX,
    )


def main() -> None:
    """Write the labels files to the output directory."""
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("fairface", type=Path, help="FairFace's labels, with a column split")
    parser.add_argument("genki", type=Path, help="GENKI's labels, whose fold 0 is for testing")
    parser.add_argument("out", type=Path)
    parser.add_argument("--ferplus", type=Path, help="holds fer2013new.csv and FER2013Train/")
    options = parser.parse_args()

    fairface = read_labels(options.fairface).rename(
        columns={"readable": "mouth_readable", "human": "is_face"}
    )
    genki, training = read_labels(options.genki), fairface[fairface["split"] == "train"]
    validation = training.sample(frac=1 / VALIDATION_DIVISOR, random_state=0)
    open_faces = pd.concat([training.drop(validation.index), genki[genki["fold"] != 0]])
    tables = {
        "open": open_faces,
        "choose": validation,
        "fairface": fairface[fairface["split"] == "test"],
        "genki": genki[genki["fold"] == 0],
    }
    if options.ferplus:
        ferplus = read_ferplus(options.ferplus)
        faces = ferplus[ferplus["Usage"] == "Training"]
        unhappy = faces[(faces["unhappy"] >= MIN_UNHAPPY_VOTES) & (faces["happiness"] == 0)]
        happy = faces[faces["happiness"] >= MIN_HAPPY_VOTES]
        tables["extra"] = pd.concat(
            [
                open_faces,
                unhappy.sample(UNHAPPY_COUNT, random_state=0).assign(intensity=0),
                happy.sample(HAPPY_COUNT, random_state=0).assign(at_least=MIN_HAPPY_INTENSITY),
            ]
        )
        tables["ferplus"] = ferplus[ferplus["Usage"] == "PrivateTest"].assign(intensity=None)

    options.out.mkdir(parents=True, exist_ok=True)
    for name, table in tables.items():
        table.drop(columns="fold", errors="ignore").to_csv(options.out / f"{name}.csv", index=False)


if __name__ == "__main__":
    main()
