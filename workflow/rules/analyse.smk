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
