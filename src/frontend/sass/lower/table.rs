//! Every opcode that warplock knows.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::line::Line;
use super::{add, bits, compare, control, float, memory, moves, opaque, packed, pipeline, warp};
use crate::ir::{Op, Token};
use Rule::{Compute, Effect, Nothing};

type Lower = fn(&mut Line) -> Option<()>;

#[derive(Clone, Copy)]
pub enum Rule {
    /// Writes registers and does nothing else. A modifier that it passes over makes it opaque.
    Compute(Lower),
    /// Emits its own operations.
    Effect(Lower),
    /// Scheduling and housekeeping, with no effect on values or control.
    Nothing,
}

const TABLE: &[(&str, Rule)] = &[
    // Moves
    ("MOV MOV32I UMOV MOV64IUR", Compute(moves::copy)),
    ("LDC ULDC LDCU", Compute(moves::load_constant)),
    ("R2UR", Compute(moves::to_uniform)),
    ("S2R S2UR CS2R CS2UR", Compute(moves::read_special)),
    ("LEPC ULEPC", Compute(moves::program_counter)),
    ("P2R UP2UR", Compute(moves::pack_predicates)),
    ("R2P UR2UP", Compute(moves::unpack_predicates)),
    // Integers
    ("IADD IADD32I IADD3 UIADD3 VIADD UVIADD", Compute(add::add)),
    ("LEA ULEA ISCADD ISCADD32I", Compute(add::shift_add)),
    ("IMAD IMAD32I UIMAD IMUL IMUL32I", Compute(add::multiply)),
    ("XMAD", Compute(add::multiply_short)),
    ("IABS UIABS", Compute(bits::absolute)),
    ("IMNMX UIMNMX VIMNMX UVIMNMX VIMNMX3 VIADDMNMX", Compute(compare::extreme)),
    ("VMNMX", Compute(compare::video_extreme)),
    ("VABSDIFF VABSDIFF4", Compute(packed::absolute_difference)),
    ("IDP", Compute(packed::dot_product)),
    ("I2IP UI2IP", Compute(packed::pack)),
    ("I2I UI2I", Compute(bits::convert_integer)),
    ("LOP LOP32I LOP3 ULOP ULOP32I ULOP3", Compute(bits::logic)),
    ("SHF USHF", Compute(bits::funnel_shift)),
    ("SHL SHR USHL USHR", Compute(bits::shift)),
    ("BFE", Compute(bits::extract_field)),
    ("BFI", Compute(bits::insert_field)),
    ("SGXT USGXT", Compute(bits::extend_bits)),
    ("BMSK UBMSK", Compute(bits::bit_mask)),
    ("FLO UFLO", Compute(bits::find_leading_one)),
    ("POPC UPOPC", Compute(bits::count_bits)),
    ("BREV UBREV", Compute(bits::reverse_bits)),
    ("PRMT UPRMT", Compute(bits::permute)),
    // Predicates
    ("ISETP UISETP FSETP UFSETP DSETP PSETP UPSETP CSETP", Compute(compare::set_predicate)),
    ("ISET FSET UFSET DSET PSET CSET", Compute(compare::set_register)),
    ("HSETP2", Compute(compare::set_packed_predicates)),
    ("HSET2", Compute(compare::set_packed_register)),
    ("PLOP3 UPLOP3", Compute(bits::predicate_logic)),
    ("SEL USEL", Compute(compare::select)),
    ("ICMP", Compute(compare::select_by_sign)),
    // Floats
    ("FADD FADD32I UFADD FMUL FMUL32I UFMUL FFMA FFMA32I UFFMA DADD DMUL DFMA", Compute(float::arithmetic)),
    ("HADD2 HADD2_32I HMUL2 HMUL2_32I HFMA2 HFMA2_32I", Compute(float::packed_arithmetic)),
    ("HMNMX2 VHMNMX", Compute(float::packed_extreme)),
    ("FMNMX FMNMX3 UFMNMX DMNMX", Compute(float::extreme)),
    ("FSEL UFSEL FCMP", Compute(float::select)),
    ("FCHK", Compute(float::check_division)),
    ("RRO", Compute(float::reduce_range)),
    ("MUFU", Compute(float::function)),
    ("I2F I2FP UI2F UI2FP", Compute(float::from_integer)),
    ("F2I UF2I", Compute(float::to_integer)),
    ("F2IP UF2IP", Compute(float::pack_integers)),
    ("F2F UF2F FRND UFRND", Compute(float::convert)),
    ("F2FP UF2FP", Compute(float::pack)),
    // Memory
    ("LD LDG LDS LDL LDU", Effect(memory::load)),
    ("ST STG STS STL", Effect(memory::store)),
    ("ATOM ATOMG ATOMS RED REDG", Effect(memory::atomic)),
    ("LDSLK", Effect(memory::lock_shared)),
    ("STSUL STSCUL", Effect(memory::unlock_shared)),
    ("LDGSTS", Effect(memory::copy_to_shared)),
    ("QSPC", Compute(memory::query_space)),
    ("MEMBAR", Effect(memory::fence)),
    ("CCTL CCTLT", Effect(memory::cache_control)),
    // Pipelines
    ("SYNCS", Effect(pipeline::mbarrier)),
    ("ARRIVES", Effect(pipeline::arrive_after_copies)),
    ("UBLKCP UBLKRED", Effect(pipeline::bulk_copy)),
    ("UTMALDG", Effect(pipeline::tensor_load)),
    ("UTMASTG UTMAREDG", Effect(pipeline::tensor_store)),
    ("STAS REDAS", Effect(pipeline::store_async)),
    ("STSM", Effect(pipeline::store_matrix)),
    ("UMEMSETS", Effect(pipeline::clear_shared)),
    ("UTCBAR", Effect(pipeline::commit_products)),
    ("UGETNEXTWORKID", Effect(pipeline::cancel_cluster)),
    ("USETMAXREG", Effect(pipeline::set_registers)),
    ("UTCATOMSWS", Effect(pipeline::tensor_memory)),
    ("WARPGROUP", Effect(pipeline::warpgroup)),
    ("RPCMOV", Effect(pipeline::move_spare)),
    // Between lanes and warps
    ("VOTE VOTEU", Effect(warp::vote)),
    ("SHFL", Effect(warp::shuffle)),
    ("MATCH", Effect(warp::match_values)),
    ("REDUX CREDUX", Effect(warp::reduce)),
    ("ELECT", Effect(warp::elect)),
    ("WARPSYNC", Effect(warp::warp_sync)),
    ("ENDCOLLECTIVE", Effect(|line| line.emit(Op::EndCollective))),
    ("BAR", Effect(warp::barrier)),
    ("B2R", Effect(warp::barrier_result)),
    ("UCGABAR_ARV", Effect(|line| line.emit(Op::ClusterBarrier { waits: false }))),
    ("UCGABAR_WAIT", Effect(|line| line.emit(Op::ClusterBarrier { waits: true }))),
    // Control
    ("BRA JMP", Effect(control::branch)),
    ("BRX BRXU JMX JMXU", Effect(control::indirect_branch)),
    ("CAL JCAL CALL", Effect(control::call)),
    ("RET", Effect(control::return_to_caller)),
    ("EXIT KIL KILL", Effect(|line| control::conditional(line, Op::Exit))),
    ("BPT", Effect(control::breakpoint)),
    ("SSY", Effect(|line| control::push_token(line, Token::Sync))),
    ("PBK", Effect(|line| control::push_token(line, Token::Break))),
    ("PCNT", Effect(|line| control::push_token(line, Token::Continue))),
    ("PRET", Effect(|line| control::push_token(line, Token::Return))),
    ("SYNC", Effect(|line| control::conditional(line, Op::PopToken(Token::Sync)))),
    ("BRK", Effect(|line| control::conditional(line, Op::PopToken(Token::Break)))),
    ("CONT", Effect(|line| control::conditional(line, Op::PopToken(Token::Continue)))),
    ("BSSY", Effect(|line| control::convergence(line, Op::ConvergenceSetup))),
    ("BSYNC", Effect(|line| control::convergence(line, Op::ConvergenceWait))),
    ("BREAK", Effect(|line| control::convergence(line, Op::ConvergenceLeave))),
    ("BMOV", Effect(control::move_barrier)),
    ("YIELD", Effect(|line| control::conditional(line, Op::Yield))),
    ("NANOSLEEP", Effect(|line| control::conditional(line, Op::Sleep))),
    (
        "NOP DEPBAR TEXDEPBAR LDGDEPBAR ERRBAR CGAERRBAR FENCE PMTRIG CCTLL UCCTL UVIRTCOUNT ACQSHMINIT",
        Nothing,
    ),
    ("ACQBULK PREEXIT WARPGROUPSET USETSHMSZ UTMACMDFLUSH UTMACCTL UTMAPF UBLKPF", Nothing),
    // Not modelled
    ("IDP4A ISAD IMADSP FSWZ FSWZADD MOVM", Effect(|line| opaque::writes(line, &[1]))),
    (
        "VADD VADD2 VADD4 VMAD VSET VSET2 VSET4 VSHL VSHR VMNMX2 VMNMX4",
        Effect(|line| opaque::writes(line, &[1])),
    ),
    ("SUCLAMP SUBFM SUEAU SUQUERY FHADD FHFMA", Effect(|line| opaque::writes(line, &[1]))),
    ("FADD2 FMUL2 FFMA2 CLMAD UCLEA GETLMEMBASE", Effect(|line| opaque::writes(line, &[2]))),
    ("VSETP SUST SUSTGA SURED STTM R2B", Effect(|line| opaque::writes(line, &[]))),
    ("UTCHMMA UTCIMMA UTCQMMA UTCOMMA UTCCP UTCSHIFT", Effect(|line| opaque::writes(line, &[]))),
    ("TEX TEXS TLD TLDS TLD4 TLD4S TXD TXQ TMML", Effect(opaque::texture)),
    ("SULD SULDGA SUATOM", Effect(opaque::surface)),
    ("HMMA IMMA DMMA BMMA QMMA OMMA HGMMA IGMMA QGMMA BGMMA", Effect(opaque::matrix_product)),
    ("LDGMC", Effect(opaque::surface)),
    ("LDSM LDTM", Effect(opaque::load_matrix)),
];

pub fn rule(opcode: &str) -> Option<Rule> {
    static RULES: LazyLock<FxHashMap<&str, Rule>> = LazyLock::new(|| {
        TABLE.iter().flat_map(|&(names, rule)| names.split(' ').map(move |name| (name, rule))).collect()
    });
    RULES.get(opcode).copied()
}
