# One encoder for two sets of imagery with different classes.
trainer:
  max_epochs: 60
  default_root_dir: runs/cct_domains
  log_every_n_steps: 10
model:
  class_path: torchgeo_aio2.MultiDomainCCTSegmentation
  init_args:
    shared: {model: compact}
    domains:
      buildings: {task: binary}
      cover: {task: multiclass}
data:
  class_path: torchgeo_aio2.DomainsDataModule
  init_args:
    domains:
      buildings:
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
      cover:
        class_path: torchgeo_aio2.SceneDataModule
        init_args:
          images: cover/imagery/
          labels: cover/masks/
          unlabelled_images: cover/unlabelled/
          resolution: auto
          patch_size: auto
          batch_size: auto
          length: auto
          num_workers: auto
