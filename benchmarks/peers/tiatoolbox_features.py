"""$ENCODER's features of every 224 px tile, at TIAToolbox's defaults: OUTPUT SLIDE..."""

import os
import sys
from pathlib import Path

import timm
import torch
import zarr
from tiatoolbox.models.architecture.vanilla import CNNBackbone
from tiatoolbox.models.engine.deep_feature_extractor import DeepFeatureExtractor

if __name__ == "__main__":
    model = CNNBackbone("resnet50")
    model.feat_extract = timm.create_model(os.environ["ENCODER"], pretrained=True, num_classes=0)
    model.pool = torch.nn.Identity()
    stored = DeepFeatureExtractor(model).run(
        list(map(Path, sys.argv[2:])),
        input_resolutions=[{"units": "mpp", "resolution": 0.5}],
        patch_input_shape=(224, 224),
        stride_shape=(224, 224),
        patch_mode=False,
        save_dir=Path(sys.argv[1]) / "features",
        output_type="zarr",
    )
    print(sum(zarr.open(str(path), mode="r")["features"].shape[0] for path in stored.values()))
