rule exits:
    """Sweep and calibrate one run's exit rules, from its caches."""
    input:
        ancient(plan.inputs("exits")),
    output:
        touch(plan.marker("exits")),
    log:
        plan.log("exits"),
    localrule: plan.is_small("exits")
    threads: plan.threads("exits")
    resources:
        **plan.resources("exits"),
    shell:
        STEP


rule timing:
    """Time one run's inference with exits."""
    input:
        ancient(plan.inputs("timing")),
    output:
        touch(plan.marker("timing")),
    log:
        plan.log("timing"),
    threads: plan.threads("timing")
    resources:
        **plan.resources("timing"),
    shell:
        STEP


rule generate:
    """Sample and score text from one language model's layers."""
    input:
        ancient(plan.inputs("generate")),
    output:
        touch(plan.marker("generate")),
    log:
        plan.log("generate"),
    threads: plan.threads("generate")
    resources:
        **plan.resources("generate"),
    shell:
        STEP


rule speculate:
    """Time one language model's self-speculative decoding."""
    input:
        ancient(plan.inputs("speculate")),
    output:
        touch(plan.marker("speculate")),
    log:
        plan.log("speculate"),
    threads: plan.threads("speculate")
    resources:
        **plan.resources("speculate"),
    shell:
        STEP
