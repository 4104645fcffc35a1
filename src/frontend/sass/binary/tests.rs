use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::process::Command;

use fastrand::Rng;
use rayon::prelude::*;

use super::*;
use crate::toolkit::{Client, Tool, install_under};

const NOP: u128 = 0x7918;
const EXIT: u128 = 0x0380_0000_0000_0000_0000_794d;
/// No stall, and no scoreboard.
const IDLE: u128 = 0x000f_c000 << 96;

fn decoded(words: &[u128], arch: u16) -> Option<Vec<String>> {
    let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
    let (symbols, relocations, jump_tables) = Default::default();
    let kind = FunctionKind::Kernel;
    let code = Code { name: "k", kind, bytes: &bytes, symbols, relocations, jump_tables, lines: Vec::new() };
    Some(decode(&code, Arch::new(arch))?.instructions.iter().map(|it| it.text.to_string()).collect())
}

#[test]
fn nothing_is_guessed() {
    assert_eq!(decoded(&[NOP | IDLE, EXIT], 90).unwrap(), ["NOP", "EXIT"]);
    // A bit that no field holds, an opcode without a line, and generations that were not compared.
    assert_eq!(decoded(&[NOP | 1 << 40, EXIT], 90), None);
    assert_eq!(decoded(&[0x7000, EXIT], 90), None);
    assert!([60, 95, 130].into_iter().all(|arch| decoded(&[EXIT], arch).is_none()));
}

#[test]
fn a_word_that_recurs_keeps_to_its_own_address() {
    const SKIP_ONE: u128 = 0x0380_0000_0000_0000_0004_0947;
    let lines = decoded(&[SKIP_ONE, NOP, SKIP_ONE, NOP, EXIT], 90).unwrap();
    assert_eq!([&lines[0], &lines[2]], ["@P0 BRA 0x20", "@P0 BRA 0x40"]);
}

/// What nvdisasm prints for each word; nothing for one that it refuses.
fn disassembled(words: &[u128], arch: u16) -> Vec<Option<String>> {
    let client = if matches!(arch, 88 | 110) { Client::Pip } else { Client::Conda };
    let data = Path::new(env!("CARGO_MANIFEST_DIR")).join("target/tmp/data");
    let nvdisasm = install_under(&data, Some(client), &|_| {}).unwrap().path_of(Tool::Nvdisasm).unwrap();
    let (file, mut refused) = (tempfile::NamedTempFile::new().unwrap(), BTreeSet::new());
    let index = |address: &str| usize::from_str_radix(address.trim(), 16).unwrap() / 16;
    let target = format!("SM{arch}{}", if arch >= 90 { "a" } else { "" });
    loop {
        let word = |at: usize| if refused.contains(&at) { NOP } else { words[at] } | IDLE;
        fs::write(&file, (0..words.len()).flat_map(|at| word(at).to_le_bytes()).collect::<Vec<_>>()).unwrap();
        let run =
            Command::new(&nvdisasm).args(["-raw", "-ndf", "-b", &target]).arg(file.path()).output().unwrap();
        let [listing, errors] = [run.stdout, run.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        if run.status.success() {
            let lines = listing.lines().filter_map(|line| line.trim().strip_prefix("/*")?.split_once("*/"));
            return lines
                .map(|(at, text)| (!refused.contains(&index(at))).then(|| text.to_owned()))
                .collect();
        }
        let before = refused.len();
        refused.extend(errors.lines().filter_map(|line| Some(index(line.split_once("address 0x")?.1))));
        assert!(refused.len() > before, "{errors}");
    }
}

/// `DECODER_SEED` picks other words.
#[test]
fn every_line_of_the_table_prints_what_nvdisasm_does() {
    let seed = std::env::var("DECODER_SEED").map_or(0, |seed| seed.parse().unwrap());
    let plain = |text: &str| text.replace([' ', ';'], "").replace(".reuse", "").replace("SNAN", "QNAN");
    let compare = |&arch: &u16| {
        let (mut rng, mut words, mut ours) = (Rng::with_seed(seed), Vec::new(), Vec::new());
        let lines =
            (0..1 << table::OPCODE.width()).flat_map(|opcode| vec![opcode; 100 * TABLE.rules[opcode].len()]);
        for opcode in lines {
            let (word, mut text) = (sample::sample(&TABLE, arch, opcode, &mut rng), String::new());
            let place = Place { address: words.len() as u32 * WORD_BYTES, ..Place::default() };
            if print::print(&TABLE, arch, word, place, &mut text).is_some() {
                words.push(word);
                ours.push(text);
            }
        }
        let theirs = disassembled(&words, arch);
        assert_eq!(theirs.len(), words.len());
        let mut agreed = BTreeSet::new();
        for ((word, ours), theirs) in words.iter().zip(ours).zip(&theirs) {
            let Some(theirs) = theirs else { continue };
            assert_eq!(plain(&ours), plain(theirs), "sm_{arch}: {word:#x}");
            agreed.insert(table::OPCODE.read(*word) as usize);
        }
        // The table takes combinations that no assembler makes, most of all for the units that sm_101 lacks.
        let refused = theirs.iter().filter(|text| text.is_none()).count();
        println!("sm_{arch}: {} words agree, and nvdisasm refuses {refused}", words.len() - refused);
        assert!(refused * 10 < words.len());
        agreed
    };
    let agreed: BTreeSet<_> = ARCHITECTURES.par_iter().flat_map(compare).collect();
    let listed = (0..1 << table::OPCODE.width()).filter(|&opcode| !TABLE.rules[opcode].is_empty());
    assert_eq!(agreed, listed.collect());
}
