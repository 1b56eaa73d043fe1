# AIO2 with a stock TorchGeo data module. Put LandCover.ai in data/, or add `download: true`.
# Its classes are background, building, woodland, water and road.
trainer:
  max_epochs: 40
  default_root_dir: runs/landcover_ai
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args:
    model: unet
    backbone: resnet18
    num_classes: 5
    background_class: 0
    classes_to_correct: [1, 3]
data:
  class_path: LandCoverAIDataModule
  init_args: {batch_size: 8}
  dict_kwargs: {root: data}
