rule select:
    """Find the layer that a training calls `best`."""
    input:
        ancient(plan.inputs("select")),
    output:
        touch(plan.marker("select")),
    log:
        plan.log("select"),
    localrule: plan.is_small("select")
    threads: plan.threads("select")
    resources:
        **plan.resources("select"),
    shell:
        STEP


rule train:
    """Train one run."""
    input:
        ancient(plan.inputs("train")),
    output:
        touch(plan.marker("train")),
    log:
        plan.log("train"),
    priority: 1
    threads: plan.threads("train")
    resources:
        **plan.resources("train"),
    shell:
        STEP
