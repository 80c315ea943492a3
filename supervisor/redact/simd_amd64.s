//go:build !purego

#include "textflag.h"

#define SPLAT(value, X, Y) \
	MOVL         $value, AX; \
	VMOVD        AX, X;      \
	VPBROADCASTB X, Y

// PACK stores those of the 8 bytes at offset(SI) that the low bits of AX select.
// It always writes 8 bytes, which fit, since DI is never ahead of SI.
#define PACK(offset) \
	MOVBLZX AX, BX;         \
	SHRL    $8, AX;         \
	VMOVQ   offset(SI), X2; \
	VMOVQ   (R8)(BX*8), X3; \
	VPSHUFB X3, X2, X2;     \
	VMOVQ   X2, (DI);       \
	POPCNTL BX, BX;         \
	ADDQ    BX, DI

// func squeezeAVX2(dst, src []byte, shuffles *[256][8]byte) int
// The length of src is a multiple of 32, and not 0.
TEXT ·squeezeAVX2(SB), NOSPLIT, $0-64
	MOVQ dst_base+0(FP), DI
	MOVQ src_base+24(FP), SI
	MOVQ src_len+32(FP), CX
	MOVQ shuffles+48(FP), R8
	ADDQ SI, CX
	SPLAT(0x21, X0, Y0)

loop:
	VPMINUB   (SI), Y0, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, AX
	PACK(0)
	PACK(8)
	PACK(16)
	PACK(24)
	ADDQ      $32, SI
	CMPQ      SI, CX
	JB        loop

	SUBQ dst_base+0(FP), DI
	MOVQ DI, ret+56(FP)
	VZEROUPPER
	RET

// INDEX is PACK for the bytes' positions, of which X4 holds the first.
#define INDEX \
	MOVBLZX   AX, BX;         \
	SHRL      $8, AX;         \
	VPMOVZXBW (R8)(BX*8), X2; \
	VPADDW    X4, X2, X2;     \
	VPADDW    X5, X4, X4;     \
	VMOVDQU   X2, (DI);       \
	POPCNTL   BX, BX;         \
	LEAQ      (DI)(BX*2), DI

// func indexAVX2(dst []uint16, src []byte, shuffles *[256][8]byte) int
// The length of src is a multiple of 32, and not 0.
TEXT ·indexAVX2(SB), NOSPLIT, $0-64
	MOVQ      dst_base+0(FP), DI
	MOVQ      src_base+24(FP), SI
	MOVQ      src_len+32(FP), CX
	MOVQ      shuffles+48(FP), R8
	ADDQ      SI, CX
	SPLAT(0x21, X0, Y0)
	SPLAT(8, X5, Y5)
	VPMOVZXBW X5, X5
	VPXOR     X4, X4, X4

loop:
	VPMINUB   (SI), Y0, Y1
	VPCMPEQB  Y0, Y1, Y1
	VPMOVMSKB Y1, AX
	INDEX
	INDEX
	INDEX
	INDEX
	ADDQ      $32, SI
	CMPQ      SI, CX
	JB        loop

	SUBQ dst_base+0(FP), DI
	SHRQ $1, DI
	MOVQ DI, ret+56(FP)
	VZEROUPPER
	RET

// func skipPlainAVX2(text []byte) int
TEXT ·skipPlainAVX2(SB), NOSPLIT, $0-32
	MOVQ text_base+0(FP), SI
	MOVQ text_len+8(FP), CX
	XORQ DI, DI
	SUBQ $32, CX
	JL   done
	SPLAT(0x25, X0, Y0)
	SPLAT(0x5c, X1, Y1)
	SPLAT(0x1b, X2, Y2)
	SPLAT(0xe2, X6, Y6)

loop:
	VMOVDQU   (SI)(DI*1), Y3
	VPCMPEQB  Y0, Y3, Y4
	VPCMPEQB  Y1, Y3, Y5
	VPCMPEQB  Y6, Y3, Y7
	VPCMPEQB  Y2, Y3, Y3
	VPOR      Y4, Y5, Y4
	VPOR      Y7, Y3, Y3
	VPOR      Y4, Y3, Y3
	VPMOVMSKB Y3, AX
	TESTL     AX, AX
	JNZ       found
	ADDQ      $32, DI
	CMPQ      DI, CX
	JLE       loop
	JMP       done

found:
	BSFL AX, AX
	ADDQ AX, DI

done:
	MOVQ DI, ret+24(FP)
	VZEROUPPER
	RET

// DIGITS marks in out the bytes of in that are hex digits.
#define DIGITS(in, out) \
	VPSUBB   Y3, in, out;  \
	VPMINUB  Y4, out, Y8;  \
	VPCMPEQB Y8, out, out; \
	VPOR     Y1, in, Y9;   \
	VPSUBB   Y5, Y9, Y9;   \
	VPMINUB  Y6, Y9, Y8;   \
	VPCMPEQB Y8, Y9, Y9;   \
	VPOR     Y9, out, out

// func skipLinesAVX2(text []byte) int
// It stops at a newline that is followed by a space or digit and then a digit,
// or by ESC in either place.
TEXT ·skipLinesAVX2(SB), NOSPLIT, $0-32
	MOVQ text_base+0(FP), SI
	MOVQ text_len+8(FP), CX
	XORQ DI, DI
	SUBQ $34, CX
	JL   done
	SPLAT(0x0a, X0, Y0)
	SPLAT(0x20, X1, Y1)
	SPLAT(0x1b, X2, Y2)
	SPLAT(0x30, X3, Y3)
	SPLAT(9, X4, Y4)
	SPLAT(0x61, X5, Y5)
	SPLAT(5, X6, Y6)

loop:
	VMOVDQU   1(SI)(DI*1), Y10
	VMOVDQU   2(SI)(DI*1), Y11
	DIGITS(Y10, Y12)
	DIGITS(Y11, Y13)
	VPCMPEQB  Y1, Y10, Y7
	VPOR      Y7, Y12, Y12
	VPAND     Y13, Y12, Y12
	VPCMPEQB  Y2, Y10, Y10
	VPCMPEQB  Y2, Y11, Y11
	VPOR      Y10, Y12, Y12
	VPOR      Y11, Y12, Y12
	VPCMPEQB  (SI)(DI*1), Y0, Y7
	VPAND     Y7, Y12, Y12
	VPMOVMSKB Y12, AX
	TESTL     AX, AX
	JNZ       found
	ADDQ      $32, DI
	CMPQ      DI, CX
	JLE       loop
	JMP       done

found:
	BSFL AX, AX
	ADDQ AX, DI

done:
	MOVQ DI, ret+24(FP)
	VZEROUPPER
	RET
