rule prepare:
    """Read one split of a data set into the prepared form."""
    output:
        touch(plan.marker("prepare")),
    log:
        plan.log("prepare"),
    priority: 2
    localrule: plan.is_small("prepare")
    threads: plan.threads("prepare")
    resources:
        **plan.resources("prepare"),
    shell:
        STEP
