// Uploads a symmetric positive definite matrix and solves A x = A 1, whose solution is all ones.
// It needs nothing of sparsed but the code that protoc generates.
//
// Usage: SolveExample MATRIX.mtx HOST:PORT

import com.google.protobuf.ByteString;
import io.grpc.ManagedChannel;
import io.grpc.ManagedChannelBuilder;
import io.grpc.StatusRuntimeException;
import java.io.BufferedReader;
import java.io.IOException;
import java.nio.ByteBuffer;
import java.nio.ByteOrder;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.List;
import java.util.Locale;
import java.util.function.BiConsumer;
import sparsed.v1.*;

public final class SolveExample {
  private static final int ENTRIES_PER_CHUNK = 1 << 17;

  /** Indices count from 0. */
  private record Entry(int row, int column, double value) {}

  private record Matrix(int order, List<Entry> entries) {}

  private final SparseServiceGrpc.SparseServiceBlockingStub server;

  private SolveExample(ManagedChannel channel) {
    server = SparseServiceGrpc.newBlockingStub(channel).withMaxInboundMessageSize(64 << 20);
  }

  /** Reads the two kinds of file that `sparsectl convert` and most collections write. */
  private static Matrix read(BufferedReader lines) throws IOException {
    String banner = String.valueOf(lines.readLine()).toLowerCase(Locale.ROOT).trim();
    if (!banner.matches("%%matrixmarket\\s+matrix\\s+coordinate\\s+real\\s+(general|symmetric)")) {
      throw new IOException("line 1: expected a `coordinate real` matrix, general or symmetric");
    }
    Matrix matrix = null;
    double left = 0;
    int number = 2;
    for (String line = lines.readLine(); line != null; line = lines.readLine(), number++) {
      if (line.isBlank() || line.trim().startsWith("%"))
        continue;
      String[] words = line.trim().split("\\s+");
      if (words.length != 3)
        throw new IOException("line " + number + ": expected three numbers");
      int row = Integer.parseInt(words[0]);
      int column = Integer.parseInt(words[1]);
      double value = Double.parseDouble(words[2]);
      if (matrix == null) {
        if (row != column)
          throw new IOException("line " + number + ": the matrix is not square");
        matrix = new Matrix(row, new ArrayList<>());
        left = value;
        continue;
      }
      left--;
      matrix.entries.add(new Entry(row - 1, column - 1, value));
      if (banner.endsWith("symmetric") && row != column) {
        matrix.entries.add(new Entry(column - 1, row - 1, value));
      }
    }
    if (matrix != null && left == 0)
      return matrix;
    throw new IOException("the file does not hold the number of entries that it declares");
  }

  /** A header declares the arrays, and chunks of little-endian bytes fill them. */
  private ObjectInfo upload(Matrix matrix) {
    List<Entry> entries = matrix.entries;
    var indices = Array.newBuilder().setDtype(DType.D_TYPE_I32).setLength(entries.size());
    var begin = BeginUploadRequest.newBuilder();
    var sparse = begin.getHeaderBuilder().getContentsBuilder().getSparseBuilder();
    sparse.setFormat(SparseFormat.SPARSE_FORMAT_COO).setRows(matrix.order).setColumns(matrix.order);
    sparse.setRowIndices(indices).setColumnIndices(indices);
    sparse.getValuesBuilder().setDtype(DType.D_TYPE_F64).setLength(entries.size());
    String id = server.beginUpload(begin.build()).getUpload();
    send(id, ArrayField.ARRAY_FIELD_ROW_INDICES, 4, entries, (to, e) -> to.putInt(e.row));
    send(id, ArrayField.ARRAY_FIELD_COLUMN_INDICES, 4, entries, (to, e) -> to.putInt(e.column));
    send(id, ArrayField.ARRAY_FIELD_VALUES, 8, entries, (to, e) -> to.putDouble(e.value));
    return server.finishUpload(FinishUploadRequest.newBuilder().setUpload(id).build()).getObject();
  }

  private void send(String upload, ArrayField field, int width, List<Entry> entries,
      BiConsumer<ByteBuffer, Entry> put) {
    for (int first = 0; first < entries.size(); first += ENTRIES_PER_CHUNK) {
      var part = entries.subList(first, Math.min(entries.size(), first + ENTRIES_PER_CHUNK));
      var bytes = ByteBuffer.allocate(part.size() * width).order(ByteOrder.LITTLE_ENDIAN);
      part.forEach(entry -> put.accept(bytes, entry));
      var chunk = WriteChunkRequest.newBuilder().setUpload(upload);
      chunk.getPlaceBuilder().setArray(field).setOffset((long) first * width);
      server.writeChunk(chunk.setData(ByteString.copyFrom(bytes.array())).build());
    }
  }

  private void solve(ObjectInfo matrix) {
    var a = Operand.newBuilder().setHandle(matrix.getHandle());
    var batch = ExecuteRequest.newBuilder();
    batch.addStepsBuilder().setId("ones").getFillBuilder().addShape(matrix.getShape(1)).setValue(1);
    batch.addStepsBuilder().setId("b").getSpmvBuilder().setA(a).getXBuilder().setStep("ones");
    var last = batch.addStepsBuilder().setRequireSuccess(true);
    last.getSolveBuilder().setA(a).setRelativeTolerance(1e-12).getBBuilder().setStep("b");
    last.addOutputsBuilder().setEncoding(Encoding.ENCODING_NUMBERS);

    StepResult solved = server.execute(batch.build()).getSteps(0);
    double largest = 0;
    for (double value :
        solved.getOutputs(0).getContents().getDense().getValues().getNumbersList()) {
      largest = Math.max(largest, Math.abs(value - 1));
    }
    System.out.printf(Locale.ROOT, "%d entries, %d iterations, largest error %.1e%n",
        matrix.getEntries(), solved.getSolve().getIterations(), largest);
  }

  private void run(Matrix matrix) {
    ObjectInfo object = upload(matrix);
    try {
      solve(object);
    } finally {
      var ref = ObjectRef.newBuilder().setHandle(object.getHandle());
      server.deleteObject(DeleteObjectRequest.newBuilder().setObject(ref).build());
    }
  }

  public static void main(String[] words) {
    if (words.length != 2) {
      System.err.println("usage: SolveExample MATRIX.mtx HOST:PORT");
      System.exit(2);
    }
    ManagedChannel channel = ManagedChannelBuilder.forTarget(words[1]).usePlaintext().build();
    try (var lines = Files.newBufferedReader(Path.of(words[0]), StandardCharsets.ISO_8859_1)) {
      new SolveExample(channel).run(read(lines));
    } catch (IOException | NumberFormatException | StatusRuntimeException error) {
      System.err.println("SolveExample: " + error);
      System.exit(1);
    } finally {
      channel.shutdownNow();
    }
  }
}
