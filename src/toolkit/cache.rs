//! Results by the content that they were made from.
//!
//! An entry is one compressed file, renamed into place and opening with a checksum of the rest, so runs share the
//! folder without locks and a damaged entry is a miss. No failure here is an error: the work is just done.

use std::fs::{self, File, Metadata};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;
use std::{cmp, env};

use etcetera::BaseStrategy;
use rustc_hash::FxHashMap;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const FORMAT_FOLDER: &str = "results-v1";
const DEFAULT_LIMIT_MIB: u64 = 256;
/// Entries are spread by the first digit of their key, so that a write trims only one folder.
const SHARDS: u64 = 16;

pub struct Cache {
    folder: PathBuf,
    limit_bytes: u64,
    /// Most headers are shared by every source of a run.
    digests: Mutex<FxHashMap<PathBuf, Digest>>,
}

/// Of a file's content; `None` if there is no such file.
type Digest = Option<String>;

#[derive(Serialize, Deserialize)]
struct Entry<T> {
    files: Vec<(PathBuf, Digest)>,
    value: T,
}

impl Cache {
    /// The user's cache, unless there is no folder for one.
    pub fn open() -> Option<Cache> {
        let named = env::var_os("WARPLOCK_CACHE_DIR").filter(|path| !path.is_empty()).map(PathBuf::from);
        let folder =
            named.or_else(|| Some(etcetera::choose_base_strategy().ok()?.cache_dir().join("warplock")))?;
        let limit = env::var("WARPLOCK_CACHE_MIB").ok().and_then(|limit| limit.parse().ok());
        Some(Cache::at(&folder, limit.unwrap_or(DEFAULT_LIMIT_MIB).saturating_mul(1 << 20)))
    }

    fn at(folder: &Path, limit_bytes: u64) -> Cache {
        Cache { folder: folder.join(FORMAT_FOLDER), limit_bytes, digests: Mutex::default() }
    }

    /// The value under `key`, if each file that it was stored with is as it was then.
    pub fn get<T: DeserializeOwned>(&self, key: blake3::Hash) -> Option<T> {
        let path = self.path(key);
        let bytes = fs::read(&path).ok()?;
        let (_, packed) =
            bytes.split_first_chunk().filter(|&(checksum, packed)| blake3::hash(packed) == *checksum)?;
        let entry: Entry<T> = serde_json::from_slice(&zstd::decode_all(packed).ok()?).ok()?;
        if !entry.files.iter().all(|(file, then)| self.digest_once(file) == *then) {
            return None;
        }
        // The modification time tells `trim` what is in use.
        let _ = File::options().append(true).open(path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(entry.value)
    }

    /// Stores a value that depends on `files`, of which some may be absent. If one has changed since the
    /// work `started`, it is not known which content the value came from, and nothing is stored.
    pub fn put<T: Serialize>(&self, key: blake3::Hash, value: &T, files: Vec<PathBuf>, started: SystemTime) {
        let files: Vec<_> = files
            .into_iter()
            .map(|file| (digest(&file), file))
            .map(|(digest, file)| (file, digest))
            .collect();
        let is_newer = |file: &PathBuf| {
            fs::metadata(file).is_ok_and(|status| status.is_file() && changed_at(&status) >= started)
        };
        if !files.iter().any(|(file, _)| is_newer(file)) {
            let _ = self.write(&self.path(key), &Entry { files, value });
        }
    }

    fn write(&self, path: &Path, entry: &impl Serialize) -> io::Result<()> {
        let packed = zstd::bulk::compress(&serde_json::to_vec(entry)?, 1)?;
        let shard = path.parent().expect("an entry is in a shard");
        fs::create_dir_all(shard)?;
        let mut file = tempfile::NamedTempFile::new_in(shard)?;
        file.write_all(&[blake3::hash(&packed).as_bytes(), &packed[..]].concat())?;
        file.persist(path)?;
        trim(shard, self.limit_bytes / SHARDS)
    }

    fn path(&self, key: blake3::Hash) -> PathBuf {
        let name = key.to_hex();
        self.folder.join(&name[..1]).join(&name[1..])
    }

    /// Has each file read again, where one run changes what it has checked.
    pub fn forget_files(&self) {
        self.digests.lock().expect("nothing panics with this lock").clear();
    }

    fn digest_once(&self, file: &Path) -> Digest {
        let digests = || self.digests.lock().expect("nothing panics with this lock");
        let known = digests().get(file).cloned();
        known.unwrap_or_else(|| {
            let fresh = digest(file);
            digests().insert(file.to_owned(), fresh.clone());
            fresh
        })
    }
}

fn digest(file: &Path) -> Digest {
    let bytes = file.is_file().then(|| fs::read(file).ok())??;
    Some(blake3::hash(&bytes).to_hex()[..32].to_owned())
}

/// Unlike the modification time, this moves when an older file is renamed into place.
#[cfg(unix)]
fn changed_at(status: &Metadata) -> SystemTime {
    use std::os::unix::fs::MetadataExt;
    SystemTime::UNIX_EPOCH
        + std::time::Duration::new(status.ctime().max(0) as u64, status.ctime_nsec() as u32)
}

#[cfg(not(unix))]
fn changed_at(status: &Metadata) -> SystemTime {
    status.modified().unwrap_or_else(|_| SystemTime::now())
}

/// Removes the entries that were used longest ago, until the rest fit.
fn trim(shard: &Path, limit_bytes: u64) -> io::Result<()> {
    let describe = |entry: fs::DirEntry| {
        let status = entry.metadata().ok()?;
        Some((cmp::Reverse(status.modified().ok()?), status.len(), entry.path()))
    };
    let mut entries: Vec<_> = fs::read_dir(shard)?.flatten().filter_map(describe).collect();
    entries.sort();
    let mut total = 0;
    for (_, size, path) in entries {
        total += size;
        if total > limit_bytes {
            // Another run may have been first.
            let _ = fs::remove_file(path);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn key(number: u32) -> blake3::Hash {
        blake3::hash(&number.to_le_bytes())
    }

    #[test]
    fn a_file_that_changed_during_the_work_is_not_vouched_for() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, header) = (Cache::at(folder.path(), 1 << 20), folder.path().join("a.h"));
        fs::write(&header, "int a;").unwrap();
        let minute = Duration::from_secs(60);
        cache.put(key(1), &1, vec![header.clone()], SystemTime::now() - minute);
        cache.put(key(2), &2, vec![header], SystemTime::now() + minute);
        assert_eq!((cache.get::<u32>(key(1)), cache.get::<u32>(key(2))), (None, Some(2)));
    }

    #[test]
    fn an_altered_entry_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path(), 1 << 20);
        cache.put(key(1), &7, Vec::new(), SystemTime::now());
        let mut bytes = fs::read(cache.path(key(1))).unwrap();
        *bytes.iter_mut().rfind(|byte| **byte == b'7').unwrap() = b'8';
        fs::write(cache.path(key(1)), bytes).unwrap();
        assert_eq!(cache.get::<u32>(key(1)), None);
    }

    #[test]
    fn the_size_is_bounded() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache::at(folder.path(), SHARDS * 2500);
        // These take about 1,000 bytes once compressed.
        let noise: String = (0..29).map(|number| key(number).to_hex().to_string()).collect();
        (0..200).for_each(|number| cache.put(key(number), &noise, Vec::new(), SystemTime::now()));
        let kept = (0..200).filter(|&number| cache.get::<String>(key(number)).is_some()).count();
        assert_eq!(kept as u64, SHARDS * 2);
    }
}
