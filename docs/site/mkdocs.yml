# Zensical's settings. stage.py adds the navigation, from the tables of docs/index.md.
site_name: Roundel
docs_dir: pages
site_dir: site
use_directory_urls: false

validation:
  invalid_links: true
  invalid_link_anchors: true

theme:
  # The theme's own fonts would come from the network.
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - {media: "(prefers-color-scheme: light)", scheme: default}
    - {media: "(prefers-color-scheme: dark)", scheme: slate}

markdown_extensions:
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # GitHub's anchors, so that a link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}
