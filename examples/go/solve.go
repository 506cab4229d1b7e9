// Uploads a symmetric positive definite matrix and solves A x = A 1, whose solution is all ones.
// It needs nothing of sparsed but the code that protoc generates.
//
// Usage: solve MATRIX.mtx ADDRESS
package main

import (
	"bufio"
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"os"
	"strconv"
	"strings"

	"google.golang.org/grpc"
	pb "sparsed/v1"
)

const chunkBytes = 1 << 20

// The entries in any order, with indices from 0.
type matrix struct {
	order         int64
	rows, columns []int32
	values        []float64
}

func (m *matrix) add(row, column int32, value float64) {
	m.rows, m.columns = append(m.rows, row), append(m.columns, column)
	m.values = append(m.values, value)
}

// Reads the two kinds of Matrix Market file that `sparsectl convert` and most collections write.
func read(file io.Reader) (*matrix, error) {
	lines := bufio.NewScanner(file)
	lines.Scan()
	banner := strings.Join(strings.Fields(strings.ToLower(lines.Text())), " ")
	symmetric := banner == "%%matrixmarket matrix coordinate real symmetric"
	if !symmetric && banner != "%%matrixmarket matrix coordinate real general" {
		return nil, fmt.Errorf("line 1: expected a `coordinate real` matrix, general or symmetric")
	}
	var m *matrix
	var left float64
	for number := 2; lines.Scan(); number++ {
		words := strings.Fields(lines.Text())
		if len(words) == 0 || strings.HasPrefix(words[0], "%") {
			continue
		}
		if len(words) != 3 {
			return nil, fmt.Errorf("line %d: expected three numbers", number)
		}
		row, rowErr := strconv.ParseInt(words[0], 10, 32)
		column, columnErr := strconv.ParseInt(words[1], 10, 32)
		value, valueErr := strconv.ParseFloat(words[2], 64)
		if rowErr != nil || columnErr != nil || valueErr != nil {
			return nil, fmt.Errorf("line %d: expected two integers and a number", number)
		}
		if m == nil {
			if row != column {
				return nil, fmt.Errorf("line %d: the matrix is not square", number)
			}
			m, left = &matrix{order: row}, value
			continue
		}
		left--
		m.add(int32(row-1), int32(column-1), value)
		if symmetric && row != column {
			m.add(int32(column-1), int32(row-1), value)
		}
	}
	if m == nil || left != 0 || lines.Err() != nil {
		return nil, fmt.Errorf("the file does not hold the number of entries that it declares")
	}
	return m, nil
}

// A header declares the arrays, and chunks of little-endian bytes fill them.
func upload(ctx context.Context, client pb.SparseServiceClient, m *matrix) (*pb.ObjectInfo, error) {
	stream, err := client.Upload(ctx)
	if err != nil {
		return nil, err
	}
	count := int64(len(m.values))
	err = stream.Send(&pb.UploadRequest{Header: &pb.UploadHeader{
		Contents: &pb.Contents{Kind: &pb.Contents_Sparse{Sparse: &pb.Sparse{
			Format:        pb.SparseFormat_SPARSE_FORMAT_COO,
			Rows:          m.order,
			Columns:       m.order,
			RowIndices:    &pb.Array{Dtype: pb.DType_D_TYPE_I32, Length: count},
			ColumnIndices: &pb.Array{Dtype: pb.DType_D_TYPE_I32, Length: count},
			Values:        &pb.Array{Dtype: pb.DType_D_TYPE_F64, Length: count},
		}}}}})
	for field, elements := range map[pb.ArrayField]any{
		pb.ArrayField_ARRAY_FIELD_ROW_INDICES:    m.rows,
		pb.ArrayField_ARRAY_FIELD_COLUMN_INDICES: m.columns,
		pb.ArrayField_ARRAY_FIELD_VALUES:         m.values,
	} {
		var raw bytes.Buffer
		if err := binary.Write(&raw, binary.LittleEndian, elements); err != nil {
			return nil, err
		}
		for offset := int64(0); err == nil && raw.Len() > 0; offset += chunkBytes {
			place := &pb.ChunkPlace{Array: field, Offset: offset}
			err = stream.Send(&pb.UploadRequest{Place: place, Data: raw.Next(chunkBytes)})
		}
	}
	// If the server has refused the upload, Send only says EOF, and this says why.
	reply, err := stream.CloseAndRecv()
	return reply.GetObject(), err
}

func run(path, address string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	m, err := read(file)
	if err != nil {
		return fmt.Errorf("%s: %w", path, err)
	}
	connection, err := grpc.Dial(address, grpc.WithInsecure(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(64<<20)))
	if err != nil {
		return err
	}
	defer connection.Close()
	ctx, client := context.Background(), pb.NewSparseServiceClient(connection)
	object, err := upload(ctx, client, m)
	if err != nil {
		return err
	}
	ref := &pb.ObjectRef{By: &pb.ObjectRef_Handle{Handle: object.Handle}}
	defer client.DeleteObject(ctx, &pb.DeleteObjectRequest{Object: ref})

	a := &pb.Operand{Source: &pb.Operand_Handle{Handle: object.Handle}}
	resultOf := func(id string) *pb.Operand { return &pb.Operand{Source: &pb.Operand_Step{Step: id}} }
	tolerance := 1e-12
	solve := &pb.Solve{A: a, B: resultOf("b"), RelativeTolerance: &tolerance}
	reply, err := client.Execute(ctx, &pb.ExecuteRequest{Steps: []*pb.Step{
		{Id: "ones", Operation: &pb.Step_Fill{Fill: &pb.Fill{Shape: []int64{m.order}, Value: 1}}},
		{Id: "b", Operation: &pb.Step_Spmv{Spmv: &pb.Spmv{A: a, X: resultOf("ones")}}},
		{Operation: &pb.Step_Solve{Solve: solve}, RequireSuccess: true,
			Outputs: []*pb.Output{{Encoding: pb.Encoding_ENCODING_NUMBERS}}},
	}})
	if err != nil {
		return err
	}
	solved, largest := reply.Steps[0], 0.0
	for _, value := range solved.Outputs[0].Contents.GetDense().Values.Numbers {
		largest = math.Max(largest, math.Abs(value-1))
	}
	fmt.Printf("%d entries, %d iterations, largest error %.1e\n",
		object.Entries, solved.GetSolve().Iterations, largest)
	return nil
}

func main() {
	if len(os.Args) != 3 {
		fmt.Fprintln(os.Stderr, "usage: solve MATRIX.mtx ADDRESS")
		os.Exit(2)
	}
	if err := run(os.Args[1], os.Args[2]); err != nil {
		fmt.Fprintln(os.Stderr, "solve:", err)
		os.Exit(1)
	}
}
