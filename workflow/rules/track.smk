rule track:
    """Catch MLflow up with the journals, when there is no step to run and so no follower."""
    output:
        flow.tracked,
    log:
        flow.track_log,
    localrule: True
    conda:
        flow.environment
    resources:
        local_cores=1,
    params:
        command=flow.track_command,
    shell:
        "({params.command}) > {log:q} 2>&1"
