# The active experiments: those that `dvc repro` builds.
experiments: [demo]
