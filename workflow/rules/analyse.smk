rule analyse:
    """Compute all the small analyses of one run."""
    input:
        ancient(plan.inputs("analyse")),
    output:
        touch(plan.marker("analyse")),
    log:
        plan.log("analyse"),
    localrule: plan.is_small("analyse")
    threads: plan.threads("analyse")
    resources:
        **plan.resources("analyse"),
    shell:
        STEP


rule compare:
    """Compare the layers of two runs."""
    input:
        ancient(plan.inputs("compare")),
    output:
        touch(plan.marker("compare")),
    log:
        plan.log("compare"),
    localrule: plan.is_small("compare")
    threads: plan.threads("compare")
    resources:
        **plan.resources("compare"),
    shell:
        STEP


rule skip:
    """Run one network with each block left out in turn."""
    input:
        ancient(plan.inputs("skip")),
    output:
        touch(plan.marker("skip")),
    log:
        plan.log("skip"),
    threads: plan.threads("skip")
    resources:
        **plan.resources("skip"),
    shell:
        STEP
