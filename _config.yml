title: Melanoma classification, reproduced
author: The derm-utils contributors
copyright: "2027"
only_build_toc_files: true

execute:
  execute_notebooks: "off"  # papermill has executed them already

parse:
  myst_enable_extensions: [colon_fence, deflist, dollarmath]
  myst_dmath_double_inline: true

html:
  extra_footer: For teaching and research. Nothing here is a diagnosis.

sphinx:
  recursive_update: true
  config:
    # Jupyter Book's own list, less Thebe above all, which throws an error on every page.
    extensions:
      [sphinx_togglebutton, sphinx_copybutton, myst_nb, jupyter_book, sphinx_external_toc, sphinx_book_theme,
       sphinx_comments]
    html_static_path: [book/_static]
    html_css_files: [book.css]
    html_js_files: [widgets.js, figures.js, search.js]
    html_theme_options:
      show_toc_level: 2
    # derm build serves local copies of these two where npm can fetch them.
    mathjax_path: https://cdn.jsdelivr.net/npm/mathjax@3.2.2/es5/tex-svg-full.js
    nb_ipywidgets_js:
      https://cdn.jsdelivr.net/npm/@jupyter-widgets/html-manager@1.0.15/dist/embed.js: {}
    myst_heading_anchors: 3
    nb_render_markdown_format: myst
