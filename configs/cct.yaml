# Few labels, much imagery: cross-consistency training on the rest.
trainer:
  max_epochs: 60
  default_root_dir: runs/cct
  log_every_n_steps: 10
model:
  class_path: torchgeo_aio2.CCTSegmentation
  init_args:
    model: compact
    task: binary
    freeze_backbone: false
    lr: 0.0015
    consistency_weight: 1
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/
    labels: osm_buildings.gpkg
    unlabelled_images: unlabelled/   # imagery outside `area` counts as unlabelled too
    sampling: objects
    resolution: auto
    patch_size: auto
    batch_size: auto
    length: auto
    num_workers: auto
