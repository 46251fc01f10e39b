# Snakemake applies this to every launch, over a site's own profile, so cores and resources stay out of it.
keep-going: true
scheduler: greedy
# lamina locks each study and each step itself, and the system frees those locks after a kill.
nolock: true
