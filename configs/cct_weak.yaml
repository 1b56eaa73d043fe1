# CCT, with a table that says which classes some unlabelled images show.
trainer:
  max_epochs: 60
  default_root_dir: runs/cct_weak
  log_every_n_steps: 10
model:
  class_path: torchgeo_aio2.CCTSegmentation
  init_args: {model: compact, task: binary}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/
    labels: osm_buildings.gpkg
    classes: [background, building]
    unlabelled_images: unlabelled/
    weak_labels: tags.csv            # rows such as: chip_17.tif,building
    resolution: auto
    patch_size: auto
    batch_size: auto
    length: auto
    num_workers: auto
