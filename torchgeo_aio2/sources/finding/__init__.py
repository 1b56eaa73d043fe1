"""From the settings that name imagery to scenes: files, band stacks, tiles and STAC items."""
