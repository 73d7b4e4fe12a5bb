"""The card's instructions: code that reads an image as `predict` does, and what the model expects to see."""

from typing import Any

SOURCE = "hf-hub:USER/REPO"  # `push` puts the repository's name here

WITH_TIMM = f"""\
```python
import contextlib
import io

import numpy as np
import timm
import torch
from PIL import Image, ImageCms, ImageOps
{{registration}}
image = ImageOps.exif_transpose(Image.open("image.jpg"))  # upright
profile = io.BytesIO(image.info.get("icc_profile"))
if image.mode.startswith(("I", "F")):  # more than 8 bits
    black, white = {{values}}
    image = Image.fromarray(np.interp(image, (black, white), (0, 255)).round().astype("uint8"))
if image.has_transparency_data or image.mode == "P":
    image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")
with contextlib.suppress(ImageCms.PyCMSError):  # many files have no colour profile
    image = ImageCms.profileToProfile(image, profile, ImageCms.createProfile("sRGB"), outputMode="RGB")

model = timm.create_model("{SOURCE}", pretrained=True).eval()  # or "local-dir:FOLDER"
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
with torch.no_grad():
    probabilities = model(transform(image.convert("RGB"))[None]).softmax(1)[0]
print(model.pretrained_cfg["label_names"][probabilities.argmax()])
```
"""
OWN_RANGE = "0, 2 ** np.ceil(np.log2(np.nanmax(image) + 1)) - 1  # or your sensor's range"
REGISTRATION = "\nimport mdlt_timm.training.digits_cnn  # timm itself lacks this architecture\n"
WITH_MDLT = f"""\
This classifier also reads the mean feature of its input's domain, which plain timm cannot express. Use mdlt-timm, and \
give it many images of one domain at a time.

```python
import mdlt_timm

for path, classes in mdlt_timm.predict("{SOURCE}", ["images"]):  # or this folder's path
    print(classes[0][0])
```
"""


def usage(about: dict[str, Any], architecture: str, size: int, *, plain: bool) -> str:
    """`about` is the export's mdlt.json. `plain` says that timm can load the model."""
    value_range = about.get("value_range")
    values = ", ".join(map(repr, value_range)) if value_range else OWN_RANGE
    code = WITH_TIMM.format(registration=REGISTRATION * (architecture == "digits_cnn"), values=values)
    notes = [f"From a shell: `mdlt predict {SOURCE} IMAGES`."]
    notes.append(f"Images are resized to {size} × {size} pixels, without cropping.")
    if value_range:
        notes.append(
            f"The model reads images of more than 8 bits, with {value_range[0]:g} as black and {value_range[1]:g} as "
            "white. Pillow drops the lower 8 bits of deep *colour* images, so give those to `mdlt predict`."
        )
    if about.get("crops"):
        notes.append(
            "**The model reads crops, not whole frames:** give it a square round each of a detector's boxes, cut from "
            "the full-size picture."
        )
    return f"{code if plain else WITH_MDLT}\n{' '.join(notes)}"
