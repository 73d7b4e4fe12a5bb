# For a laptop, one GPU or many: add --num_processes N to `accelerate launch`. mdlt chooses the precision.
compute_environment: LOCAL_MACHINE
distributed_type: MULTI_GPU
num_processes: 1
num_machines: 1
machine_rank: 0
main_process_port: 0
rdzv_backend: static
same_network: true
use_cpu: false
