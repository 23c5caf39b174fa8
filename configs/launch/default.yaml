# When torchrun, mpirun or srun starts the program once per rank.
detect: true           # false: every rank runs a sweep of its own
join_timeout: 5m       # how long the ranks wait for each other
meeting_dir: null      # a folder that all ranks share; null: the one that holds sweep.dir

# For `launch slurm|aws|kuberay`.
name: sweep            # of the job or cluster
setup: []              # shell lines to run first, such as `module load cuda` (slurm, aws)
image: null            # container image (aws, kuberay); null: Ray's, for your Ray and Python

slurm:
  nodes: auto          # auto: enough for sweep.concurrency trials
  time: 4h
  warning: 2m          # this long before the time limit, the job stops and requeues
  max_requeues: 20
  partition: null
  account: null
  options: []          # more #SBATCH lines, such as --qos=long

aws:
  region: us-west-2
  instance_type: auto  # auto: the smallest that holds a trial
  head_type: m5.xlarge
  ami: null            # null: Ray's default
  instance_profile: null  # the workers' IAM profile; null: with an s3:// sweep.dir, the head's
  spot: false
  disk_gb: 200

kuberay:
  namespace: null
  workdir: null        # your code's folder in the image; null: the image's own
  volume_claim: null   # a ReadWriteMany claim, mounted at the folder that holds sweep.dir
  service_account: null
