site_name: torchgeo-aio2
theme: readthedocs
validation: {anchors: warn}
nav:
  - index.md
  - data.md
  - review.md
  - openstreetmap.md
  - outlines.md
  - alignment.md
  - checkpoints.md
  - methods.md
  - land-cover.md
  - cct.md
  - configuration.md
  - api.md
  - formats.md
  - accuracy.md
  - speed.md
  - scaling.md
  - troubleshooting.md
  - glossary.md
