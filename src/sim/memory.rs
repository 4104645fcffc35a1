//! Sparse memory that is cheap to copy and to compare with its copy.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::Lanes;
use super::value::Value;

const PAGE_WORDS: usize = 64;
const PAGE_BYTES: u64 = 4 * PAGE_WORDS as u64;
/// L1 fetches 32 bytes at a time.
const SECTOR_WORDS: usize = 8;
/// 256 KiB, after which a cache starts again.
const CACHE_PAGES: usize = 1024;

#[derive(Clone)]
struct Page {
    words: [u32; PAGE_WORDS],
    /// A bit for each word that could be anything.
    unknown: u64,
    /// In a cache: a bit for each word that it holds.
    cached: u64,
}

static ZERO_PAGE: Page = Page { words: [0; PAGE_WORDS], unknown: 0, cached: 0 };

impl Page {
    fn get(&self, index: usize) -> Option<u32> {
        (self.unknown >> index & 1 == 0).then_some(self.words[index])
    }

    fn set(&mut self, index: usize, word: Option<u32>) {
        self.words[index] = word.unwrap_or(0);
        self.unknown = self.unknown & !(1 << index) | u64::from(word.is_none()) << index;
    }

    /// A bit for each word that `earlier` knew and this does not hold.
    fn departures(&self, earlier: &Page) -> u64 {
        let differs = |index: usize| u64::from(self.words[index] != earlier.words[index]) << index;
        (0..PAGE_WORDS).map(differs).fold(self.unknown, |all, bit| all | bit) & !earlier.unknown
    }
}

/// Words by byte address, 0 until written. `None` is a word that could be anything.
#[derive(Clone, Default)]
pub struct Words(FxHashMap<u64, Rc<Page>>);

fn split(address: u64) -> (u64, usize) {
    (address / PAGE_BYTES, (address % PAGE_BYTES / 4) as usize)
}

impl Words {
    fn page(&self, number: u64) -> &Page {
        self.0.get(&number).map_or(&ZERO_PAGE, |page| page)
    }

    fn page_mut(&mut self, number: u64) -> &mut Page {
        Rc::make_mut(self.0.entry(number).or_insert_with(|| Rc::new(ZERO_PAGE.clone())))
    }

    pub fn read(&self, address: u64) -> Option<u32> {
        let (page, index) = split(address);
        self.page(page).get(index)
    }

    /// Reads a word for each lane into a value of zeros. Returns the lanes that a cache cannot serve.
    #[inline]
    pub fn gather(&self, lanes: Lanes, address: impl Fn(usize) -> u64, value: &mut Value) -> Lanes {
        let (mut current, mut page, mut missing) = (u64::MAX, &ZERO_PAGE, Lanes::NONE);
        for lane in lanes.iter() {
            let (number, index) = split(address(lane));
            if number != current {
                (current, page) = (number, self.page(number));
            }
            value.words[lane] = page.words[index];
            value.unknown.0 |= ((page.unknown >> index & 1) as u32) << lane;
            missing.0 |= ((!page.cached >> index & 1) as u32) << lane;
        }
        missing
    }

    /// Writes a word for each lane, the highest last.
    #[inline]
    pub fn scatter(&mut self, lanes: Lanes, address: impl Fn(usize) -> u64, value: &Value) {
        let mut lanes = lanes.iter().map(|lane| (lane, split(address(lane)))).peekable();
        while let Some(&(_, (number, _))) = lanes.peek() {
            let page = self.page_mut(number);
            while let Some((lane, (_, index))) = lanes.next_if(|(_, (other, _))| *other == number) {
                page.set(index, value.get(lane));
            }
        }
    }

    /// Returns the word that was there.
    pub fn write(&mut self, address: u64, word: Option<u32>) -> Option<u32> {
        let (page, index) = split(address);
        let page = self.page_mut(page);
        let old = page.get(index);
        page.set(index, word);
        old
    }

    /// Lays `bytes` over zeros, from the start of a page.
    pub fn fill(&mut self, start: u64, bytes: &[u8]) {
        for (chunk, number) in bytes.chunks(PAGE_BYTES as usize).zip(start / PAGE_BYTES..) {
            if chunk != &[0; PAGE_BYTES as usize][..chunk.len()] {
                let page = self.page_mut(number);
                for (word, bytes) in page.words.iter_mut().zip(chunk.chunks(4)) {
                    *word = bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte));
                }
            }
        }
    }

    /// The `size` bytes from the start of a page, if all are known.
    pub fn bytes(&self, start: u64, size: u64) -> Option<Vec<u8>> {
        let mut bytes = Vec::with_capacity(size as usize);
        for page in (start / PAGE_BYTES..(start + size).div_ceil(PAGE_BYTES)).map(|number| self.page(number))
        {
            if page.unknown != 0 {
                return None;
            }
            bytes.extend(page.words.map(u32::to_le_bytes).as_flattened());
        }
        bytes.truncate(size as usize);
        Some(bytes)
    }

    /// Reads as a cache in front of `memory`: a word stays as it was first fetched.
    pub fn read_through(&mut self, memory: &Words, address: u64) -> Option<u32> {
        let (number, index) = split(address);
        let page = self.page(number);
        if page.cached >> index & 1 != 0 {
            return page.get(index);
        }
        if self.0.len() >= CACHE_PAGES {
            self.clear();
        }
        let (source, page) = (memory.page(number), self.page_mut(number));
        for word in (index - index % SECTOR_WORDS..).take(SECTOR_WORDS) {
            page.set(word, source.get(word));
            page.cached |= 1 << word;
        }
        page.get(index)
    }

    /// Keeps a cache in step with a write of its own SM.
    pub fn refresh(&mut self, address: u64, word: Option<u32>) {
        let (number, index) = split(address);
        if self.page(number).cached >> index & 1 != 0 {
            self.write(address, word);
        }
    }

    /// Makes the whole words among `bytes` from `start` unknown.
    pub fn forget(&mut self, start: u64, bytes: u64) {
        let (mut word, end) = (start / 4, (start + bytes) / 4);
        while word < end {
            let (number, index) = split(4 * word);
            let count = (end - word).min((PAGE_WORDS - index) as u64);
            self.page_mut(number).unknown |= u64::MAX >> (64 - count) << index;
            word += count;
        }
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    pub fn page_count(&self) -> usize {
        self.0.len()
    }

    /// The numbers of the pages that may differ from `other`'s.
    fn touched<'a>(&'a self, other: &'a Words) -> impl Iterator<Item = u64> + 'a {
        let changed = self
            .0
            .iter()
            .filter(|(number, page)| other.0.get(number).is_none_or(|old| !Rc::ptr_eq(old, page)));
        changed
            .map(|(number, _)| number)
            .chain(other.0.keys().filter(|number| !self.0.contains_key(number)))
            .copied()
    }

    /// How many words that `earlier` knew are no longer so; `None` if other words are cached.
    pub fn departures(&self, earlier: &Words) -> Option<usize> {
        let pages = self.touched(earlier).map(|number| (self.page(number), earlier.page(number)));
        pages
            .map(|(now, then)| {
                (now.cached == then.cached).then(|| now.departures(then).count_ones() as usize)
            })
            .sum()
    }

    /// Forgets every word on which the two do not agree.
    pub fn widen(&mut self, earlier: &Words) {
        for number in self.touched(earlier).collect::<Vec<_>>() {
            let (now, then) = (self.page_mut(number), earlier.page(number));
            now.unknown |= now.departures(then) | then.unknown;
        }
    }
}
