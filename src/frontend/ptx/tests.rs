use std::collections::HashMap;

use proptest::prelude::*;

use super::{is_ptx, parse};
use crate::ir::*;

const HEADER: &str = ".version 8.0\n.target sm_90\n.address_size 64\n";
const REGISTERS: &str = ".reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<8>; .reg .b64 %d<4>;";

fn kernel(body: &str) -> Function {
    let module = parse(&format!("{HEADER}.entry k(.param .u64 a, .param .u64 b) {{ {REGISTERS}\n{body}\n}}"));
    assert_eq!(module.problems, [""; 0]);
    module.functions[0].clone()
}

fn ops(body: &str) -> Vec<Op> {
    kernel(body).instructions.into_iter().map(|instruction| instruction.op.clone()).collect()
}

/// Runs straight-line code with `a` and `b` in `%d1` and `%d2`, their low words in `%r1` and `%r2`
/// and their low halves in `%h1` and `%h2`, and gives `%d0`.
fn evaluate(body: &str, a: u64, b: u64) -> u64 {
    fn eval(expr: &Expr, registers: &HashMap<Reg, u32>, parameters: &[u32]) -> u32 {
        let eval = |expr| eval(expr, registers, parameters);
        match expr {
            Expr::Const(value) => *value,
            Expr::Reg(register) => registers.get(register).copied().unwrap_or(0xdead_beef),
            Expr::Bank(Bank::Parameters, offset) => parameters[eval(offset) as usize / 4],
            Expr::Apply(prim, arguments) => prim.eval(&arguments.iter().map(eval).collect::<Vec<_>>()),
            other => panic!("{other:?} in straight-line code"),
        }
    }
    let load = "ld.param.u64 %d1, [a]; ld.param.u64 %d2, [b]; cvt.u32.u64 %r1, %d1; cvt.u32.u64 %r2, %d2;
                ld.param.s16 %h1, [a]; ld.param.u16 %h2, [b];";
    let (parameters, mut registers) = ([a, a >> 32, b, b >> 32].map(|word| word as u32), HashMap::new());
    for op in ops(&format!("{load} {body}; st.global.u64 [0], %d0;")) {
        let value = |expr| eval(expr, &registers, &parameters);
        match &op {
            Op::Compute(assignments) => {
                let values: Vec<_> =
                    assignments.iter().map(|(register, expr)| (*register, value(expr))).collect();
                registers.extend(values);
            }
            Op::Store { words, .. } => {
                return u64::from(value(&words[1])) << 32 | u64::from(value(&words[0]));
            }
            other => panic!("`{body}` became {other:?}"),
        }
    }
    unreachable!("the code ends in a store")
}

fn edgy() -> impl Strategy<Value = u64> {
    prop_oneof![
        any::<u64>(),
        0..70u64,
        (0..70u64).prop_map(u64::wrapping_neg),
        any::<u32>().prop_map(u64::from)
    ]
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(64))]

    #[test]
    fn wide_arithmetic_agrees_with_rust(a in edgy(), b in edgy()) {
        let (signed_a, signed_b, count) = (a as i64, b as i64, b as u32);
        for (body, expected) in [
            ("add.s64 %d0, %d1, %d2", a.wrapping_add(b)),
            ("sub.s64 %d0, %d1, %d2", a.wrapping_sub(b)),
            ("add.s64 %d0, %d1, -(1 << 2) * 2", a.wrapping_sub(8)),
            ("mad.lo.s64 %d0, %d1, %d2, %d1", a.wrapping_mul(b).wrapping_add(a)),
            ("mul.hi.u64 %d0, %d1, %d2", ((u128::from(a) * u128::from(b)) >> 64) as u64),
            ("mul.hi.s64 %d0, %d1, %d2", ((i128::from(signed_a) * i128::from(signed_b)) >> 64) as u64),
            ("mul.wide.s32 %d0, %r1, %r2", (i64::from(a as i32) * i64::from(b as i32)) as u64),
            ("shl.b64 %d0, %d1, %r2", a.checked_shl(count).unwrap_or(0)),
            ("shr.u64 %d0, %d1, %r2", a.checked_shr(count).unwrap_or(0)),
            ("shr.s64 %d0, %d1, %r2", (signed_a >> count.min(63)) as u64),
            ("min.s64 %d0, %d1, %d2", signed_a.min(signed_b) as u64),
            ("abs.s64 %d0, %d1", signed_a.unsigned_abs()),
            ("brev.b64 %d0, %d1", a.reverse_bits()),
            ("bfe.s64 %d0, %d1, 28, 8", (a >> 28) as i8 as u64),
            ("bfi.b64 %d0, %d1, %d2, 28, 8", b & !(0xff << 28) | (a & 0xff) << 28),
            ("cvt.s64.s8 %d0, %r1", a as i8 as u64),
            ("setp.le.u64 %p0|%p1, %d1, %d2; selp.b64 %d0, 5, 7, %p1", if a <= b { 7 } else { 5 }),
            ("cvt.rn.f64.s32 %d3, %r1; sub.f64 %d0, %d3, 0d3FF0000000000000", (f64::from(a as i32) - 1.0).to_bits()),
            (
                "mov.b64 {%r3, %r4}, %d1; mov.b64 {%r5, %r6}, %d2;
                 sub.cc.u32 %r3, %r3, %r5; subc.u32 %r4, %r4, %r6; mov.b64 %d0, {%r3, %r4}",
                a.wrapping_sub(b),
            ),
        ] {
            prop_assert_eq!(evaluate(body, a, b), expected, "{}", body);
        }
    }

    #[test]
    fn word_arithmetic_agrees_with_rust(wide_a in edgy(), wide_b in edgy()) {
        let (a, b) = (wide_a as u32, wide_b as u32);
        for (body, expected) in [
            ("clz.b64 %r0, %d1", wide_a.leading_zeros()),
            ("popc.b64 %r0, %d1", wide_a.count_ones()),
            ("bfind.shiftamt.u32 %r0, %r1", if a == 0 { u32::MAX } else { a.leading_zeros() }),
            ("lop3.b32 %r0, %r1, %r2, 0xff, 0xE8", a & b | (a | b) & 0xff),
            ("shf.l.wrap.b32 %r0, %r1, %r1, %r2", a.rotate_left(b)),
            ("prmt.b32 %r0, %r1, 0, 0x0123", a.swap_bytes()),
            ("mul.wide.s16 %r0, %h1, %h2", (i32::from(a as i16) * i32::from(b as i16)) as u32),
            ("add.s16 %h0, %h1, %h2; mov.b32 %r0, {%h0, %h1}", a.wrapping_add(b) & 0xffff | a << 16),
            ("set.eq.u32.s16 %r0, %h1, %h2", u32::from(a as u16 == b as u16).wrapping_neg()),
            ("ld.param.s8 %r0, [a+5]", (wide_a >> 40) as i8 as u32),
            ("cvt.rn.f32.u32 %r3, %r1; mul.f32 %r3, %r3, 0.5; cvt.rzi.u32.f32 %r0, %r3", (a as f32 * 0.5) as u32),
            (
                "{ .param .b32 x; st.param.b32 [x], %r1; st.param.b8 [x+2], %h2; ld.param.b32 %r0, [x]; }",
                a & !0xff_0000 | (b & 0xff) << 16,
            ),
        ] {
            let result = evaluate(&format!("{body}; cvt.u64.u32 %d0, %r0"), wide_a, wide_b);
            prop_assert_eq!(result, u64::from(expected), "{}", body);
        }
    }

    #[test]
    fn damaged_text_never_panics(cut in 0..CALLS.len(), length in 0..40usize, noise in "[ -~é]{0,4}") {
        parse(&format!("{}{noise}{}", &CALLS[..cut], &CALLS[(cut + length).min(CALLS.len())..]));
    }
}

const CALLS: &str = r#".version 6.0
.target sm_60, debug
.address_size 64
.extern .func (.param .b32 r) vprintf (.param .b64 a, .param .b64 b);
.global .align 4 .b8 table[8] = {1, 0, 0, 0, 252};
.global .align 8 .u64 pointers[] = {generic(table)+4, next};
.extern .shared .align 16 .b8 dynamic[];
.func (.param .b32 result) next(.param .b32 x) {
    .reg .b32 %r<2>;
    ld.param.u32 %r1, [x];
    st.param.b32 [result+0], %r1;
    ret;
}
.visible .entry k(.param .u8 flag, .param .u64 .ptr.global.align 1 out, .param .align 4 .b8 pair[8])
.reqntid 8, 4
{
    .reg .b32 %r<3>;
    .reg .b64 %rd<2>;
    .loc 1 20 3
    .loc 1 9 5, function_name $L__info_string0+4, inlined_at 1 20 3
    .loc 2 200 1, function_name $L__info_string1, inlined_at 1 9 5
    {
    .param .b32 param0;
    .param .b32 retval0;
    prototype : .callprototype (.param .b32 _) _ (.param .b32 _);
    call (retval0),
    %rd1,
    (param0), prototype;
    }
    cases: .branchtargets one, two, one;
    brx.idx %r1, cases;
one: exit;
two:
}
.file 1 "C:\\src\\caf\303\251.cu", 1700000000, 512
.file 2 "/include" "atomics.h"
.section .debug_str { $L__info_string0: .b8 95,0 }
"#;

#[test]
fn a_module_states_its_target_parameters_and_variables() {
    let module = parse(CALLS);
    let kernel = &module.functions[1];
    assert_eq!((&module.problems, &kernel.problems), (&vec![], &vec![]));
    assert_eq!(kernel.reconvergence, Reconvergence::PostDominator { yields: false });
    assert_eq!(kernel.attributes.block_shape, Some([8, 4, 1]));
    let places: Vec<_> =
        kernel.attributes.parameters.iter().flatten().map(|it| (it.offset, it.size)).collect();
    assert_eq!(places, [(0, 1), (8, 8), (16, 8)]);
    assert_eq!(module.variables["table"].initial.bytes, [1, 0, 0, 0, 252]);
    let pointers = &module.variables["pointers"];
    assert_eq!((pointers.size, &pointers.initial.relocations[&0]), (16, &("table".into(), 4)));
}

#[test]
fn indirect_jumps_know_their_targets_and_source_lines_their_callers() {
    let code = &parse(CALLS).functions[1].instructions;
    let Op::Call(Callee::Indirect { targets, .. }) = &code[1].op else { panic!("{:?}", code[1]) };
    assert_eq!(targets, &[Callee::Named("next".into())]);
    assert_eq!(&*code[1].text, "call (retval0), %rd1, (param0), prototype");
    let chain: Vec<_> = code[1].source.as_ref().unwrap().iter().map(|it| (&*it.file, it.line)).collect();
    assert_eq!(chain, [("/include/atomics.h", 200), ("C:\\src\\café.cu", 9), ("C:\\src\\café.cu", 20)]);
    let Op::IndirectBranch { targets, .. } = &code[3].op else { panic!("{:?}", code[3]) };
    assert_eq!((targets.as_slice(), code.len()), (&[InstrIndex(4), InstrIndex(5)][..], 6));
}

#[test]
fn each_scope_has_its_own_labels_and_registers() {
    let code =
        kernel(&"{ .reg .pred p; again: setp.eq.u32 p, %r1, 0; @p bra again; }".repeat(2)).instructions;
    let branch_to = |target| Op::Branch { target: InstrIndex(target), when: BranchWhen::Always };
    assert_eq!((&code[1].op, &code[3].op), (&branch_to(0), &branch_to(2)));
    assert_ne!(code[1].guard, code[3].guard);
}

#[test]
fn ordering_becomes_coherence_and_fences() {
    let describe = |op: &Op| match op {
        Op::Load { access, .. } | Op::Store { access, .. } | Op::Atomic { access, .. } => {
            format!("{:?} {:?}", access.space, access.coherence)
        }
        Op::Barrier { aligned, .. } => format!("aligned: {aligned}"),
        Op::Fence { scope, invalidates_cache } => format!("Fence {scope:?} {invalidates_cache}"),
        other => format!("{other:?}").split([' ', '(']).next().unwrap().to_owned(),
    };
    for (body, expected) in [
        ("ld.u32 %r0, [%d0];", "Generic Plain"),
        ("ld.global.nc.u32 %r0, [%d0+-4];", "Global ReadOnly"),
        ("ld.volatile.shared::cta.u32 %r0, [%r1];", "Shared Strong(System)"),
        ("ld.global.acquire.gpu.b32 %r0, [ %d0 + 0 ];", "Global Strong(Device), InvalidateCache"),
        ("st.release.sys.b32 [%d0], 0;", "Fence System false, Generic Strong(System)"),
        ("atom.acq_rel.cta.cas.b32 %r0, [%d0], 0, 1;", "Fence Block false, Generic Strong(Block)"),
        ("membar.gl;", "Fence Device true"),
        ("fence.release.gpu;", "Fence Device false"),
        ("fence.acquire.gpu;", "InvalidateCache"),
        ("fence.acquire.cta;", "Compute"),
        ("fence.release.sync_restrict::shared::cta.cluster;", "Compute"),
        ("bar.sync 0;", "aligned: true"),
        ("barrier.red.or.pred %p0, 1, 64, !%p1;", "aligned: false, BarrierResult"),
        ("shfl.sync.idx.b32 %r0|%p0, %r1, 0, 31, -1;", "WarpSync, Collective"),
        ("vote.any.pred %p0, %p1;", "Collective"),
        ("tex.2d.v4.f32.f32 {%r0, %r1, %r2, %r3}, [%d0, {%r4, %r5}];", "Opaque"),
    ] {
        let described: Vec<String> = ops(body).iter().map(describe).collect();
        assert_eq!(described.join(", "), format!("{expected}, Exit"), "{body}");
    }
}

#[test]
fn what_is_not_understood_is_kept_and_the_rest_is_still_read() {
    let function =
        kernel("frobnicate.u32 %r0, %r1; add.u32 %r0, %r1 ? 2; mov.u32 %r9, 1; bra nowhere; trap;");
    let unknown = function.instructions.iter().filter_map(|instruction| match &instruction.op {
        Op::Unknown { mnemonic, outputs } => Some((&**mnemonic, outputs.len())),
        _ => None,
    });
    assert_eq!(
        unknown.collect::<Vec<_>>(),
        [("frobnicate.u32", 1), ("add.u32", 0), ("mov.u32", 0), ("bra", 0)]
    );
    assert_eq!(function.instructions[4].op, Op::Trap);
    assert!(function.problems[0].contains("`nowhere`"));
}

#[test]
fn text_that_ends_inside_a_kernel_is_a_problem() {
    for end in CALLS.find(".visible").unwrap() + 1..CALLS.find("}\n.file").unwrap() {
        let module = parse(&CALLS[..end]);
        let has_problem =
            !module.problems.is_empty() || module.functions.iter().any(|it| !it.problems.is_empty());
        assert!(has_problem, "{}", &CALLS[..end]);
    }
}

#[test]
fn ptx_is_told_from_programs_that_hold_it() {
    let pasted = format!("$ cuobjdump -ptx a.out\r\narch = sm_60\r\n\r\n{}", CALLS.replace('\n', "\r\n"));
    assert!(is_ptx(&pasted) && is_ptx(&format!("\u{feff}{CALLS}")));
    assert_eq!(parse(&pasted).functions[0].instructions[1].text_line, 13);
    assert!(!is_ptx(&format!("const char* ptx = R\"(\n{CALLS})\";")));
    assert!(!is_ptx("\t.target sm_90\n/*0000*/ EXIT ;"));
    assert!(parse(&CALLS.repeat(2)).problems[0].contains("a second PTX module"));
}
