# Wall-to-wall land cover, in masks with the values 0 to 5 and 255 for unlabelled pixels.
# There is no background class, so classes 1 and 2 may replace each other, and nothing else changes.
trainer:
  max_epochs: 60
  default_root_dir: runs/lulc
  log_every_n_steps: 10
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/lulc/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args:
    model: compact
    task: multiclass
    num_classes: 6
    instances: auto
    classes_to_correct: [1, 2]
    background_class: null
    ignore_index: 255
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/
    labels: masks/
    classes: [water, forest, grassland, cropland, built-up, bare]
    resolution: auto
    patch_size: auto
    batch_size: auto
    length: auto
    num_workers: auto
