"""From images to feature maps: preprocessing, backbones, the cache and devices."""
