# Compiled by `histodap compile` from params.yaml and specs/. Do not edit.
# `plan` always runs. It writes each stage's settings and its code and input digests to
# data/plan/, so a stage reruns exactly when one of those changes.
stages:
  plan:
    cmd: histodap stage plan
    always_changed: true
    outs:
      - data/plan/download-demo.json:
          cache: false
      - data/plan/tiles-demo.json:
          cache: false
      - data/plan/features-demo-resnet18-a1_in1k.json:
          cache: false
      - data/plan/dap-demo.json:
          cache: false
      - data/plan/umap-demo.json:
          cache: false
      - data/plan/report-demo.json:
          cache: false
      - data/plan/index.json:
          cache: false
  download-demo:
    cmd: histodap stage download-demo
    deps:
      - data/plan/download-demo.json
    outs:
      - data/download/demo/manifest.parquet:
          persist: true
  tiles-demo:
    cmd: histodap stage tiles-demo
    deps:
      - data/plan/tiles-demo.json
      - data/download/demo/manifest.parquet
    outs:
      - data/tiles/demo:
          persist: true
  features-demo-resnet18-a1_in1k:
    cmd: histodap stage features-demo-resnet18-a1_in1k
    deps:
      - data/plan/features-demo-resnet18-a1_in1k.json
      - data/tiles/demo
    outs:
      - data/features/demo/resnet18-a1_in1k:
          persist: true
  dap-demo:
    cmd: histodap stage dap-demo
    deps:
      - data/plan/dap-demo.json
      - data/tiles/demo
      - data/features/demo/resnet18-a1_in1k
    outs:
      - data/dap/demo
  umap-demo:
    cmd: histodap stage umap-demo
    deps:
      - data/plan/umap-demo.json
      - data/tiles/demo
      - data/features/demo/resnet18-a1_in1k
    outs:
      - data/umap/demo.parquet
  report-demo:
    cmd: histodap stage report-demo
    deps:
      - data/plan/report-demo.json
      - data/dap/demo
      - data/umap/demo.parquet
      - data/tiles/demo
      - data/features/demo/resnet18-a1_in1k
    outs:
      - reports/demo/gallery.html
      - reports/demo/results.csv:
          cache: false
          persist: true
      - reports/demo/report.html:
          cache: false
          persist: true
      - reports/demo/provenance.json:
          cache: false
          persist: true
      - reports/demo/metrics.json:
          cache: false
          persist: true
      - reports/demo/record:
          cache: false
          persist: true
      - reports/demo/tables:
          cache: false
          persist: true
      - reports/demo/figures:
          cache: false
          persist: true
      - reports/demo/predictions.csv:
          cache: false
          persist: true
  index:
    cmd: histodap stage index
    deps:
      - data/plan/index.json
      - reports/demo/provenance.json
    outs:
      - reports/index.html:
          cache: false
          persist: true
      - reports/_index:
          cache: false
          persist: true
metrics:
  - reports/demo/metrics.json
plots:
  - reports/demo/tables/curve.csv:
      template: scatter
      x: n_features
      y: mcc
