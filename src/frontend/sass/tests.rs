use super::{is_listing, parse};
use crate::ir::*;

const NVDISASM: &str = r#"
	.headerflags	@"EF_CUDA_64BIT_ADDRESS EF_CUDA_SM90 EF_CUDA_VIRTUAL_SM(EF_CUDA_SM60)"
	.section	.text.Main,"ax",@progbits
        .size           Main,(.L_x_3 - Main)
        .other          Main,@"STO_CUDA_ENTRY STV_DEFAULT"
Main:
	//## File "lock.h", line 3 inlined at "main.cu", line 9
	//## File "main.cu", line 9
        /*0000*/                   MOV R4, 32@lo(Counter) ;
        /*0010*/                   CALL.REL.NOINC `($Main$helper) ;
	//## File "main.cu", line 10
        /*0020*/                   CALL.ABS.NOINC `(Other) ;
        /*0030*/                   BRX R2 -0x40     (*"BRANCH_TARGETS .L_x_1,.L_x_2"*);
.L_x_1:
        /*0040*/               @P0 CALL.REL.NOINC `(.L_x_1) ;
.L_x_2:
        /*0050*/                   EXIT ;
$Main$helper:
        /*0060*/                   RET.REL.NODEC R4 `(Main) ;
.L_x_3:
	.section	.text.Other,"ax",@progbits
        .size           Other,(.L_x_4 - Other)
        /*0000*/                   EXIT ;
.L_x_4:
"#;

const CUOBJDUMP: &str = "
	code for sm_52
		Function : spin
                                                           /* 0x001fc400fe2007f6 */
        /*0008*/                   SSY 0x20 ;              /* 0xe290000002000000 */
        /*0010*/         {         MOV R2, c[0x0][0x148] ; /* 0x4c98078005070002 */
        /*0018*/              @!P0 SYNC         }          /* 0xf0f800000007000f */
        /*0028*/                   EXIT ;                  /* 0xe30000000007000f */
		..........
";

fn only_function(text: &str) -> Function {
    let [module] = &parse(text)[..] else { panic!("not one module") };
    let [function] = &module.functions[..] else { panic!("not one function") };
    function.clone()
}

fn ops(function: &Function) -> Vec<(Option<Expr>, Op)> {
    function
        .instructions
        .iter()
        .map(|instruction| (instruction.guard.clone(), instruction.op.clone()))
        .collect()
}

/// What one line becomes.
fn lower(arch: u16, line: &str) -> Vec<(Option<Expr>, Op)> {
    let function = only_function(&format!("code for sm_{arch}\n/*0000*/ {line} ;"));
    assert_eq!(function.problems.iter().filter(|problem| problem.contains("cannot read")).count(), 0);
    ops(&function)
}

fn r(index: u32) -> Expr {
    Expr::Reg(Reg::General(index))
}

fn p(index: u32) -> Expr {
    Expr::Reg(Reg::Predicate(index))
}

#[test]
fn nvdisasm_gives_kinds_lines_and_callees() {
    let [module] = &parse(NVDISASM)[..] else { panic!("not one module") };
    assert_eq!(module.target.unwrap().to_string(), "compute_60:sm_90");
    let [main, other] = &module.functions[..] else { panic!("not two functions") };
    assert_eq!((main.kind, other.kind), (FunctionKind::Kernel, FunctionKind::Device));
    assert_eq!([&main.problems[..], &other.problems].concat(), Vec::<String>::new());
    let lines = |index: usize| {
        main.instructions[index]
            .source
            .iter()
            .flat_map(|chain| chain.iter().map(|frame| frame.line))
            .collect::<Vec<_>>()
    };
    assert_eq!([lines(0), lines(1), lines(2)], [vec![3, 9], vec![3, 9], vec![10]]);
    let expected = [
        Op::Compute(vec![(Reg::General(4), Expr::Symbol("Counter".into(), Half::Low))]),
        Op::Call(Callee::Local(InstrIndex(6))),
        Op::Call(Callee::Named("Other".into())),
        Op::IndirectBranch { address: r(2), targets: vec![InstrIndex(4), InstrIndex(5)] },
        // No return address is set, so this is a jump.
        Op::Branch { target: InstrIndex(4), when: BranchWhen::Always },
    ];
    assert_eq!(ops(main).into_iter().map(|(_, op)| op).take(5).collect::<Vec<_>>(), expected);
}

#[test]
fn a_listing_reads_alike_however_it_was_saved() {
    let clean = only_function(CUOBJDUMP);
    assert_eq!(clean.instructions[0].op, Op::PushToken { kind: Token::Sync, resume: InstrIndex(3) });
    let bare: Vec<&str> = CUOBJDUMP.lines().filter(|line| line.contains("/*00")).collect();
    for text in [
        CUOBJDUMP.replace('\n', "\r\n"),
        CUOBJDUMP.replace('\n', "\n\n> "),
        CUOBJDUMP.replace("[0x0][", " [0x0] ["),
        CUOBJDUMP.to_lowercase(),
        CUOBJDUMP.to_uppercase(),
        format!("\u{feff}Why does this hang?\n$ cuobjdump -sass a.out\n```{CUOBJDUMP}```\nThanks:"),
        bare.join("\n"),
    ] {
        let function = only_function(&text);
        assert!(is_listing(&text));
        assert_eq!((ops(&function), function.problems), (ops(&clean), Vec::new()), "{text}");
    }
}

#[test]
fn labels_do_without_addresses() {
    let function = only_function(
        "spin(int*):\n LDC R1, c[0x0][0x28]\n.L_x_0:\n LDG.E R0, desc[UR4][R2.64]\n ISETP.NE.AND P0, PT, R0, RZ, PT\n @P0 BRA `(.L_x_0)\n EXIT",
    );
    assert_eq!((&*function.name, function.reconvergence), ("spin(int*)", Reconvergence::Barriers));
    assert_eq!(function.instructions[3].op, Op::Branch { target: InstrIndex(1), when: BranchWhen::Always });
}

#[test]
fn other_text_is_no_listing() {
    for text in
        ["", "int table[] = {\n/*0000*/ FIRST,\n};", ".entry k {\n mov.u32 %r1, 0;\n bra L;\n exit;\n}"]
    {
        assert!(!is_listing(text), "{text}");
    }
}

#[test]
fn damage_is_reported() {
    for (text, cause) in [
        (CUOBJDUMP[..CUOBJDUMP.find("/*0028").unwrap()].to_owned(), "ends before"),
        (NVDISASM[..NVDISASM.find(".L_x_3:").unwrap()].to_owned(), "ends before"),
        (CUOBJDUMP.replace("SSY 0x20", "SSY 0x90"), "target of `SSY 0x90`"),
        (CUOBJDUMP.replace("c[0x0][0x148]", "c[0x0"), "line 6: cannot read"),
        (CUOBJDUMP.replace("/*0010*/", ""), "from 0x10 up to 0x18 is missing"),
        (CUOBJDUMP.replace("SSY 0x20", "BRX R0 -0x10"), "does not say where"),
    ] {
        let problems = only_function(&text).problems.join("\n");
        assert!(problems.contains(cause), "{cause}: {problems}");
    }
    assert!(parse("code for sm_90\nFunction : lost\n")[0].problems[0].contains("`lost`"));
}

#[test]
fn no_cut_or_dropped_character_panics() {
    for text in [NVDISASM, CUOBJDUMP] {
        for cut in 0..text.len() {
            assert!(!parse(&text[..cut]).is_empty());
            assert!(!parse(&format!("{}é{}", &text[..cut], &text[cut + 1..])).is_empty());
        }
    }
}

#[test]
fn expressions_are_minimal() {
    let parameter = |offset| Expr::Bank(Bank::Parameters, Box::new(Expr::Const(offset)));
    for (arch, line, value) in [
        (90, "IMAD.MOV.U32 R0, RZ, RZ, R5", r(5)),
        (90, "IADD3 R0, -R1, R2.reuse, RZ", r(2) - r(1)),
        (90, "LOP3.LUT R0, R1, 0x1f, RZ, 0xc0, !PT", r(1) & 31),
        (90, "LOP3.LUT R0, R1, R2, R3, 0xea, !PT", r(3) | r(1) & r(2)),
        (90, "SHF.R.U32.HI R0, RZ, 0x5, R1", r(1).shift_right(Sign::Unsigned, 5)),
        (90, "LEA R0, P0, R1, R2, 0x2", r(1).shift_left(2) + r(2)),
        (90, "HFMA2.MMA R0, -RZ, RZ, 0, 5.9604644775390625e-08", Expr::Const(1)),
        (75, "IMAD.WIDE R0, R4, R5, c[0x0][0x168]", r(4) * r(5) + parameter(8)),
        (120, "LDC R0, c[0x0][0x364]", Expr::Special(Special::BlockDim(Axis::Y))),
        (35, "MOV R0, c[0x0][0x34]", Expr::Special(Special::GridDim(Axis::X))),
        (20, "IADD R0, R1, 0xfffff", r(1) - 1),
    ] {
        let [(None, Op::Compute(writes))] = &lower(arch, line)[..] else { panic!("{line}") };
        assert!(writes.contains(&(Reg::General(0), value)), "{line}: {writes:?}");
    }
}

#[test]
fn every_truth_table_is_lowered_exactly() {
    for table in 0..=255 {
        let [(_, Op::Compute(writes))] = &lower(90, &format!("LOP3.LUT R0, R1, R2, R3, {table:#x}, !PT"))[..]
        else {
            panic!()
        };
        fn eval(value: &Expr) -> u32 {
            match value {
                Expr::Reg(Reg::General(index)) => [0, 0xf0, 0xcc, 0xaa][*index as usize],
                Expr::Apply(prim, arguments) => prim.eval(&arguments.iter().map(eval).collect::<Vec<_>>()),
                other => other.constant().unwrap(),
            }
        }
        assert_eq!(eval(&writes[0].1) & 0xff, table);
    }
}

#[test]
fn conditions_go_into_the_guard() {
    let back = Op::Branch { target: InstrIndex(0), when: BranchWhen::Always };
    assert_eq!(lower(90, "@P0 BRA !P1, 0x0"), [(Some(p(0) & p(1).negated()), back.clone())]);
    assert_eq!(
        lower(52, "@P0 BRA CC.NEU, 0x0"),
        [(Some(p(0) & Expr::Reg(Reg::Flag(Flag::Zero)).negated()), back)]
    );
    assert_eq!(lower(90, "@!PT LDS RZ, [RZ]"), [(None, Op::Compute(Vec::new()))]);
    assert_eq!(
        lower(20, "@P1 NOP.S"),
        [(Some(p(1)), Op::Compute(Vec::new())), (Some(p(1)), Op::PopToken(Token::Sync))]
    );
}

#[test]
fn one_address_has_one_form() {
    let access = |line| match lower(90, line).remove(0).1 {
        Op::Load { access, .. } | Op::Atomic { access, .. } => (access.low, access.high, access.offset),
        other => panic!("{other:?}"),
    };
    let expected = (r(2), Some(r(3)), -8);
    assert_eq!(access("ATOMG.E.CAS.STRONG.GPU PT, R0, [R2+-0x8], R4, R5"), expected);
    assert_eq!(access("LDG.E R0, desc[UR4][R2.64+-0x8]"), expected);
    assert_eq!(access("LDS R0, [R2.X4+0x80]"), (r(2).shift_left(2), None, 0x80));
}

#[test]
fn what_is_not_modelled_still_names_its_outputs() {
    let general = |range: std::ops::Range<u32>| range.map(Reg::General).collect::<Vec<_>>();
    assert_eq!(
        lower(90, "FROB.64 R2, R4")[0].1,
        Op::Unknown { mnemonic: "FROB".into(), outputs: general(2..4) }
    );
    for (line, expected) in
        [("HMMA.16816.F32 R4, R8, R12, R4", general(4..8)), ("IADD3.NEW R0, R1, R2, R3", general(0..1))]
    {
        assert!(
            matches!(&lower(90, line)[0].1, Op::Opaque { outputs, .. } if *outputs == expected),
            "{line}"
        );
    }
}
