//! Feeds damaged inputs to the parsers, and what they make of them to the analysis and the simulator.
//! `docs/limits.md` says how to run it for longer.

mod mutate;
mod seeds;
mod targets;

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{env, fs};

use fastrand::Rng;

/// In a run for a stated time, a case that takes longer has failed.
const PATIENCE: Duration = Duration::from_secs(20);

/// Changes an input, perhaps with parts of the seeds.
type Mutation = fn(&mut Rng, &[u8], &[Vec<u8>]) -> Vec<u8>;

struct Target<'a> {
    name: &'a str,
    /// How many cases an ordinary test run tries.
    cases: u64,
    seeds: &'a [Vec<u8>],
    mutate: Mutation,
    /// Whether the file was understood well enough to get past its parser.
    attempt: &'a dyn Fn(&Path) -> bool,
}

/// Where the integration tests keep their toolkits too.
fn workspace() -> PathBuf {
    env::current_exe().unwrap().ancestors().nth(3).unwrap().join("tmp")
}

fn setting(name: &str) -> Option<u64> {
    env::var(name).ok().map(|value| value.parse().unwrap_or_else(|_| panic!("{name} takes a number")))
}

impl Target<'_> {
    fn fuzz(&self) {
        let folder = workspace().join("fuzz");
        fs::create_dir_all(&folder).unwrap();
        // It stays if the case aborts the process or never ends.
        let file = folder.join(format!("{}-running-{}", self.name, std::process::id()));
        let limit = setting("FUZZ_SECONDS").map(Duration::from_secs);
        let fresh = limit.map(|_| UNIX_EPOCH.elapsed().unwrap().as_secs() << 24);
        let first = setting("FUZZ_SEED").or(fresh).unwrap_or(0);
        let (start, mut count, mut understood) = (Instant::now(), 0, 0);
        let (seeds, mut failures) = ([self.seeds, &self.more_seeds()].concat(), BTreeMap::new());
        while limit.map_or(count < self.cases, |limit| start.elapsed() < limit) {
            let (seed, began) = (first + count, Instant::now());
            // Overwriting a file makes ext4 wait for the disk.
            let _ = fs::remove_file(&file);
            fs::write(&file, self.case(seed, &seeds)).unwrap();
            let result = catch_unwind(AssertUnwindSafe(|| (self.attempt)(&file)));
            count += 1;
            understood += u64::from(matches!(result, Ok(true)));
            let cause = match &result {
                Ok(_) if limit.is_some() && began.elapsed() > PATIENCE => "too slow",
                Ok(_) => continue,
                Err(panic) => panic
                    .downcast_ref::<String>()
                    .map(String::as_str)
                    .or(panic.downcast_ref().copied())
                    .unwrap(),
            };
            failures.entry(cause.replace(char::is_numeric, "")).or_insert_with(|| {
                let kept = folder.join(format!("{}-{seed}", self.name));
                fs::copy(&file, &kept).unwrap();
                format!("FUZZ_SEED={seed}, {}: {cause}", kept.display())
            });
        }
        fs::remove_file(file).unwrap();
        println!("{}: {count} cases from seed {first}, of which {understood} got past the parser", self.name);
        assert!(failures.is_empty(), "{}", failures.into_values().collect::<Vec<_>>().join("\n"));
        assert!(understood > count / 10, "the mutations leave too little to test");
    }

    fn more_seeds(&self) -> Vec<Vec<u8>> {
        let folder = env::var_os("FUZZ_CORPUS").map(|corpus| Path::new(&corpus).join(self.name));
        let entries = folder.into_iter().flat_map(|folder| fs::read_dir(folder).unwrap());
        let paths: BTreeSet<_> = entries.map(|entry| entry.unwrap().path()).collect();
        paths.into_iter().map(|path| fs::read(path).unwrap()).collect()
    }

    fn case(&self, seed: u64, seeds: &[Vec<u8>]) -> Vec<u8> {
        let mut random = Rng::with_seed(seed);
        let mut bytes = random.choice(seeds).unwrap().clone();
        for _ in 0..1 << random.u8(0..5) {
            bytes = (self.mutate)(&mut random, &bytes, seeds);
        }
        bytes
    }
}

#[test]
fn listings() {
    let seeds = &seeds::listings();
    Target { name: "listings", cases: 600, seeds, mutate: mutate::text, attempt: &targets::code }.fuzz();
}

#[test]
fn ptx() {
    let seeds = &seeds::ptx();
    Target { name: "ptx", cases: 600, seeds, mutate: mutate::text, attempt: &targets::code }.fuzz();
}

#[test]
fn binaries() {
    let seeds = &seeds::binaries();
    Target { name: "binaries", cases: 1000, seeds, mutate: mutate::binary, attempt: &targets::binary }.fuzz();
}

#[test]
fn options() {
    let seeds = &seeds::options();
    Target { name: "options", cases: 3000, seeds, mutate: mutate::text, attempt: &targets::options }.fuzz();
}
