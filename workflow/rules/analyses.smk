for kind in flow.further_kinds:

    rule:
        name:
            kind
        input:
            flow.inputs(kind),
        output:
            flow.marker(kind),
        log:
            flow.log(kind),
        conda:
            flow.environment
        threads: flow.threads(kind)
        resources:
            **flow.resources(kind),
        params:
            command=flow.command(kind),
        shell:
            STEP

    flow.describe(kind)
