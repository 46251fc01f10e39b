# Snakemake applies this to every launch, over a site's own profile, so cores and resources stay out of it.
keep-going: true
scheduler: greedy
drop-metadata: true
rerun-triggers: [mtime]
