"""The region baseline: labels are snapped to regions of the imagery before training."""

from functools import cache

import geopandas
import numpy as np
import rasterio
import torch
from PIL import Image
from skimage.segmentation import slic

from torchgeo_aio2.files import atomic
from torchgeo_aio2.sources import PolygonIndex, find_scenes, make_mosaics


def slico(image, size=400):
    """Cut an ``(H, W, 3)`` image into SLICO superpixels of about *size* pixels."""
    return slic(image, image[..., 0].size // size, slic_zero=True)


@cache
def _mask_generator():
    from transformers import pipeline  # In the dependency group `benchmarks`.

    return pipeline('mask-generation', 'facebook/sam2.1-hiera-tiny')


def sam(image):
    """Return SAM 2.1's regions in an ``(H, W, 3)`` image, with small ones on top; 0 is none."""
    # Its usual thresholds leave most roofs in no region.
    settings = {'points_per_crop': 12, 'pred_iou_thresh': 0.6, 'stability_score_thresh': 0.8}
    with torch.autocast('cpu', torch.bfloat16):
        masks = _mask_generator()(Image.fromarray(image), **settings)['masks']
    regions = np.zeros(image.shape[:2], int)
    for number, mask in enumerate(sorted(map(np.asarray, masks), key=np.sum, reverse=True), 1):
        regions[mask] = number
    return regions


REGIONS = {'superpixels': slico, 'sam': sam}


def majority_vote(labels, regions):
    """Give each region its commonest class. Pixels in region 0 keep theirs."""
    votes = np.zeros((regions.max() + 1, labels.max() + 1), int)
    np.add.at(votes, (regions, labels), 1)
    return np.where(regions > 0, votes.argmax(1)[regions], labels).astype(labels.dtype)


def write_votes(images, labels, find_regions, folder):
    """Write a mask for each image, in which the given objects have voted within its regions."""
    objects = PolygonIndex(geopandas.read_file(labels))
    with atomic(folder) as partial:
        partial.mkdir()
        for scene in find_scenes(images, 'images'):
            (mosaic,) = make_mosaics([scene])
            regions = find_regions(mosaic.read(mosaic.box)[0].transpose(1, 2, 0).astype('uint8'))
            mask = majority_vote(objects.rasterize(mosaic, mosaic.box), regions)
            layout = dict(zip(('height', 'width'), mask.shape, strict=True), count=1, dtype='uint8')
            place = {'crs': mosaic.crs, 'transform': mosaic.transform}
            with rasterio.open(partial / scene.path.name, 'w', **layout, **place) as file:
                file.write(mask, 1)
