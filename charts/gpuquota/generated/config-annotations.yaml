# Written by `make chart`. Do not edit.
inference.llmkube.dev/config-schema: c8a97f60772bbde6
