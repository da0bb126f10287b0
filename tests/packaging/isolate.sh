#!/bin/bash
# isolate.sh COMMAND...: runs a test that starts system services, without changing the machine. Needs root.
# The test has its own processes, network (with no route out), mounts and cgroups. The root file system and the
# machine-wide kernel settings are read-only, and what it writes to /etc, /usr and /var is kept in memory.
set -euo pipefail

# Prints the type, mount point and options of each cgroup hierarchy.
hierarchies() {
    findmnt --raw --noheadings --types cgroup,cgroup2 --output FSTYPE,TARGET,FS-OPTIONS
}

# Prints this process's cgroup in each hierarchy, as a folder.
own_cgroups() {
    local type target options controllers path
    while read -r type target options; do
        while IFS=: read -r _ controllers path; do
            if [[ $type:$controllers == cgroup2: || ($type == cgroup && ,$options, == *,$controllers,*) ]]; then
                echo "$target${path%/}"
            fi
        done </proc/self/cgroup
    done < <(hierarchies)
}

outside() {
    mapfile -t cgroups < <(own_cgroups | sed "s|\$|/egressgate-test-$$|")
    trap 'find "${cgroups[@]}" -depth -type d -delete' EXIT
    mkdir "${cgroups[@]}"
    (
        for cgroup in "${cgroups[@]}"; do
            # A new version 1 cpuset is empty, and would take no process.
            if [ -e "$cgroup/cpuset.effective_cpus" ]; then
                cat "$cgroup/../cpuset.cpus" >"$cgroup/cpuset.cpus"
                cat "$cgroup/../cpuset.mems" >"$cgroup/cpuset.mems"
            fi
            echo "$BASHPID" >"$cgroup/cgroup.procs"
        done
        # When process 1 ends, the kernel ends all the others.
        exec timeout --foreground --signal KILL 20m \
            unshare --net --mount --cgroup --ipc --uts --pid --fork --mount-proc --kill-child bash "$0" "$@"
    )
}

isolate_files() {
    local folder
    mount -t tmpfs -o size=12G,mode=755 tmpfs /run
    mount -t tmpfs tmpfs /dev/shm
    for folder in /etc /usr /opt /var/{cache,lib,log}; do
        mkdir -p "/run/overlay$folder"/{upper,work}
        mount -t overlay -o "lowerdir=$folder,upperdir=/run/overlay$folder/upper,workdir=/run/overlay$folder/work" overlay "$folder"
    done
    mount -o remount,bind,ro /
    install -d -m 1777 /run/tmp
}

isolate_kernel() {
    local mounted type target options setting
    mounted=$(hierarchies)
    # Mounted again, these show only the test's own interfaces and cgroups.
    mount -t sysfs -o ro sysfs /sys
    mount -t tmpfs tmpfs /sys/fs/cgroup
    while read -r type target options; do
        mkdir -p "$target"
        # The options of version 2 are machine-wide.
        [ "$type" = cgroup ] || options=rw
        mount -t "$type" -o "$options" "$type" "$target"
    done <<<"$mounted"
    # A version 2 cgroup that holds processes cannot give controllers to its children.
    if [ -e /sys/fs/cgroup/cgroup.procs ]; then
        mkdir /sys/fs/cgroup/test
        echo $$ >/sys/fs/cgroup/test/cgroup.procs
    fi

    mount --bind /proc/sys/net /proc/sys/net
    mount --rbind /proc/sys /proc/sys
    mount -o remount,bind,ro /proc/sys
    # The kubelet insists on writing these.
    for setting in kernel/{panic,panic_on_oops,keys/root_maxkeys,keys/root_maxbytes} vm/{overcommit_memory,panic_on_oom}; do
        cat "/proc/sys/$setting" >"/run/${setting##*/}"
        mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
    done
    hostname test
    ip link set lo up
}

if [ $$ != 1 ]; then
    outside "$@"
else
    isolate_files
    isolate_kernel
    tools=${EGRESSGATE_TOOLS:-$HOME/.cache/egressgate-tools}
    install -d /run/test/home
    # None of the caller's proxies, engines or clusters.
    exec env -i PATH="$tools/bin:$PATH:/usr/sbin" HOME=/run/test/home TMPDIR=/run/tmp EGRESSGATE_TOOLS="$tools" "$@"
fi
