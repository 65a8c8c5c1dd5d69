"""$ENCODER's features of every 224 px tile, at LazySlide's defaults: OUTPUT SLIDE..."""

import os
import sys
from pathlib import Path

import lazyslide
import timm
import torch
from torchvision.transforms import v2

if __name__ == "__main__":
    model, count = (
        timm.create_model(os.environ["ENCODER"], pretrained=True, num_classes=0).eval(),
        0,
    )
    scale = v2.Normalize(model.pretrained_cfg["mean"], model.pretrained_cfg["std"])
    transform = v2.Compose([v2.ToImage(), v2.ToDtype(torch.float32, scale=True), scale])
    for path in sys.argv[2:]:
        slide = lazyslide.open_wsi(path, store=str(Path(sys.argv[1]) / f"{Path(path).stem}.zarr"))
        lazyslide.pp.find_tissues(slide)
        lazyslide.pp.tile_tissues(slide, 224, mpp=0.5)
        features = lazyslide.tl.feature_extraction(
            slide, model, model_name="encoder", transform=transform, return_features=True
        )
        slide.write()
        count += len(features)
    print(count)
