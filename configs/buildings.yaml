# Your own imagery, and a building layer from which many buildings are missing.
# `torchgeo-aio2 repair` starts from these settings.
trainer:
  max_epochs: 40
  default_root_dir: runs/buildings
  log_every_n_steps: 10
  callbacks:
    - class_path: torchgeo_aio2.ExportCorrections
      init_args: {output_dir: runs/buildings/review}
model:
  class_path: torchgeo_aio2.AIO2Segmentation
  init_args: {model: compact, task: binary, instances: auto}
data:
  class_path: torchgeo_aio2.SceneDataModule
  init_args:
    images: imagery/             # a file, folder, glob or list
    labels: osm_buildings.gpkg   # a vector file, or a folder of masks
    resolution: auto             # or metres a pixel
    patch_size: auto
    batch_size: auto
    length: auto                 # patches in an epoch
    num_workers: auto
    # reviews: [runs/buildings/review/corrections.gpkg]   # verdicts of earlier rounds
