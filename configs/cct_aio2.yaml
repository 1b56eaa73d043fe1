# Labels that are both few and incomplete: AIO2 and CCT in one run.
trainer:
  max_epochs: 60
  default_root_dir: runs/cct_aio2
  log_every_n_steps: 10
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/cct_aio2/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args: {model: compact, task: binary, cct: true, instances: auto}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/
    labels: osm_buildings.gpkg
    unlabelled_images: unlabelled/
    resolution: auto
    patch_size: auto
    batch_size: auto
    length: auto
    num_workers: auto
